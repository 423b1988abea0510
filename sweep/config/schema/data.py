"""The keys of `data`, for each kind."""

from typing import Annotated, ClassVar, Literal, get_args

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from sweep.config.schema.base import Count, Section, Text


class Data(Section):
    unit: ClassVar[str] = "steps"
    says: ClassVar[dict[str, str | None]] = {
        "kind": "random input",
        "root": None,
        "shortest": "lengths spread evenly from {} of the longest, and padded",
        "sample_rate": "audio at {} Hz",
        "dim": "{} features in each frame",
        "vocab_size": "a vocabulary of {}",
    }


class PaddedData(Data):
    shortest: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The shortest item's share of `seq_len`. Lengths are evenly spaced from it to 1."""


class AutoData(PaddedData):
    """Whichever simulated kind the model takes."""

    kind: Literal["auto"]


class WaveformData(PaddedData):
    unit: ClassVar[str] = "seconds"
    kind: Literal["waveform"]
    sample_rate: Count | None = None
    """By default the model's, or else 16,000."""


class AudioData(Data):
    unit: ClassVar[str] = "seconds"
    says: ClassVar[dict[str, str | None]] = {"kind": None, "path": "real audio from {}"}
    kind: Literal["audio"]
    path: Text
    """A folder of audio files, or a SpeechBrain CSV or JSON manifest."""
    root: Text | None = None
    """What `$data_root` stands for in a manifest. By default the manifest's folder."""
    sample_rate: Count | None = None


class FeatureData(PaddedData):
    unit: ClassVar[str] = "frames"
    kind: Literal["features"]
    dim: Count = 80


class TokenData(PaddedData):
    unit: ClassVar[str] = "tokens"
    kind: Literal["tokens"]
    vocab_size: Count | None = None
    """By default the model's."""


class DnaData(Data):
    unit: ClassVar[str] = "bases"
    kind: Literal["dna"]


class TensorSpec(Section):
    shape: list[Count | str]
    """Numbers, or arithmetic on `batch` and `seq_len`."""
    dtype: Text = "float32"
    high: Count = 2
    """Integers are drawn from 0 up to, but not including, this."""

    @model_validator(mode="before")
    @classmethod
    def _from_shape(cls, value: object) -> object:
        return {"shape": value} if isinstance(value, list) else value


def _specs(value: object) -> object:
    """One shape, or one spec, stands for a list of one."""
    shape = isinstance(value, list) and value and isinstance(value[0], int | str)
    return [value] if shape or isinstance(value, dict) else value


class TensorData(Data):
    kind: Literal["tensors"]
    args: Annotated[list[TensorSpec], BeforeValidator(_specs)] = Field(default_factory=list)
    kwargs: dict[str, TensorSpec | bool | int | float | str | None] = Field(default_factory=dict)
    """A list or a mapping describes a tensor. Anything else is passed as it is."""


DataConfig = AutoData | WaveformData | AudioData | FeatureData | TokenData | DnaData | TensorData
KINDS: dict[str, type[Data]] = {
    get_args(kind.model_fields["kind"].annotation)[0]: kind for kind in get_args(DataConfig)
}
