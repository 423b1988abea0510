"""Every config key, with its type, default and meaning. docs/configuration.md lists them too."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    model_validator,
)

_PRECISION_NAMES = {
    "float32": "fp32",
    "float": "fp32",
    "32": "fp32",
    "float16": "fp16",
    "half": "fp16",
    "16": "fp16",
    "bfloat16": "bf16",
}
# A bare K, M, G or T is binary, as it is to Slurm and Docker.
_BYTE_UNITS: dict[str, float] = {"": 1, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_TIME_UNITS: dict[str, float] = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _precision(value: object) -> str:
    name = str(value).strip().lower().removeprefix("torch.")
    return _PRECISION_NAMES.get(name, name)


def _whole(value: object) -> object:
    """10.0 is 10, so that both name one point."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _positive_number(value: Any) -> object:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e15:
        raise ValueError("it should be a finite number above 0")
    return _whole(value)


def _count_or_auto(value: Any) -> object:
    value = _whole(_lower(value))
    if value != "auto" and not (type(value) is int and value > 0):
        raise ValueError("it should be a whole number above 0, or auto")
    return value


def _not_blank(value: str) -> str:
    if not value.strip():
        raise ValueError("it should not be empty")
    return value


def _quantity(value: object, units: dict[str, float]) -> object:
    """A number followed by one of `units`, as a plain number. Anything else, as it is."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([a-z]*)", str(_lower(value)))
    return float(found[1]) * units[found[2]] if found and found[2] in units else value


def _bytes(value: object) -> int:
    size = _quantity(value, _BYTE_UNITS)
    if not isinstance(size, int | float) or not 2**10 <= size < 2**60:
        raise ValueError("it should be a size with its unit, such as 16GiB or 500MB")
    return int(size)


def _seconds(value: object) -> object:
    try:
        return _positive_number(_quantity(value, _TIME_UNITS))
    except ValueError:
        raise ValueError("it should be a time above 0, such as 90, 90s, 10min or 2h") from None


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Lower = BeforeValidator(_lower)
Whole = Annotated[StrictInt, BeforeValidator(_whole), Field(ge=0)]
Count = Annotated[StrictInt, BeforeValidator(_whole), Field(gt=0)]
CountOrAuto = Annotated[int | Literal["auto"], BeforeValidator(_count_or_auto)]
Positive = Annotated[int | float, BeforeValidator(_positive_number)]
Bytes = Annotated[int, BeforeValidator(_bytes)]
Seconds = Annotated[int | float, BeforeValidator(_seconds)]
Text = Annotated[str, AfterValidator(_not_blank)]
Names = Annotated[list[Text], BeforeValidator(_listed)]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True
    )

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


class Hardware(Section):
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], Lower] = "auto"
    precision: Annotated[Literal["auto", "fp32", "fp16", "bf16"], BeforeValidator(_precision)] = (
        "auto"
    )
    threads: Count | None = None
    """By default torch's own choice, held to the CPU quota and affinity."""
    tf32: bool = False
    cudnn_benchmark: bool = False
    attention: Annotated[Literal["auto", "math", "flash", "efficient", "cudnn"], Lower] = "auto"
    """The back end of `scaled_dot_product_attention`."""
    compile: bool = False
    memory_limit: Bytes | None = None
    """The most that the tensor allocator may hold, on each device."""
    devices: Count = 1
    """Ranks of DistributedDataParallel."""


class Task(Section):
    name: Annotated[Literal["inference", "forward", "backward", "train"], Lower] = "forward"
    optimizer: Text | None = None
    """A class of `torch.optim`, or a dotted path. By default the model's own."""
    optimizer_args: dict[str, Any] = Field(default_factory=dict)
    accumulation: Count = 1
    """Batches whose gradients are summed in one step."""
    checkpointing: bool = False
    """Recompute each repeated block's activations in the backward pass."""
    privacy: Annotated[Literal["none", "hooks", "ew", "functorch"], Lower] = "none"
    """How Opacus computes per-sample gradients."""
    max_grad_norm: Positive = 1
    noise_multiplier: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1.0

    @property
    def has_backward(self) -> bool:
        return self.name in ("backward", "train")


class Tracking(Section):
    enabled: bool = True
    uri: Text | None = None
    """By default MLFLOW_TRACKING_URI, or else SQLite in `output_dir`."""
    experiment: Text | None = None
    """By default MLFLOW_EXPERIMENT_NAME, or else "sweep"."""


class Model(Section):
    label: Text = "model"
    """Its name in tables and plots. By default the name of its YAML, or of what that loads."""
    min_seq_len: Positive | None = None
    max_seq_len: Positive | None = None
    layerdrop: bool = False
    """Keep the model's layer-drop, which makes the cost of a pass random."""
    optimizer: Text = "AdamW"
    optimizer_args: dict[str, Any] = Field(default_factory=dict)


class RecipeModel(Model):
    loader: Literal["speechbrain"]
    recipe: Text
    """A HyperPyYAML file, or `builtin:NAME` for one in conf/recipes."""
    overlay: Text | None = None
    """A second file, whose top-level keys replace or add to the recipe's."""
    overrides: dict[str, Any] = Field(default_factory=dict)
    untimed: Names | None = None
    timed: Annotated[Names, Field(min_length=1)] | None = None
    """The stages to time, in order. By default they are recognised from the recipe's keys."""


class TorchModel(Model):
    loader: Literal["torch"]
    target: Text = Field(alias="_target_")
    args: dict[str, Any] = Field(default_factory=dict)
    checkpoint: Text | None = None
    lengths_arg: Text | None = None
    """The keyword under which `forward` takes the items' relative lengths, if it does."""


class HfModel(Model):
    loader: Literal["hf"]
    name: Text
    args: dict[str, Any] = Field(default_factory=dict)
    """Changes to its config."""
    pretrained: bool = False


class EnformerModel(Model):
    loader: Literal["enformer"]
    args: dict[str, Any] = Field(default_factory=dict)


class KerasFile(Model):
    loader: Literal["keras"]
    path: Text


LayerName = Literal[
    "linear", "conv", "conv1d", "conv2d", "conv3d", "layernorm", "instancenorm", "groupnorm",
    "embedding", "mha", "rnn", "gru", "lstm", "dpmha", "dprnn", "dpgru", "dplstm",
]  # fmt: skip


class LayerModel(Model):
    loader: Literal["layer"]
    layer: Annotated[LayerName, Lower]
    config: Text | None = None
    """A config.json of Opacus's layer benchmarks. By default their published sizes."""
    args: dict[str, Any] = Field(default_factory=dict)


class Data(Section):
    unit: ClassVar[str] = "steps"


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


ModelConfig = RecipeModel | TorchModel | HfModel | EnformerModel | LayerModel | KerasFile
DataConfig = AutoData | WaveformData | AudioData | FeatureData | TokenData | DnaData | TensorData


class Settings(Section):
    """How to measure, whatever the model and the data."""

    hardware: Hardware = Field(default_factory=Hardware)
    task: Task = Field(default_factory=Task)
    warmup: Whole = 3
    repeats: CountOrAuto = 10
    repeats_tolerance: Positive = 0.02
    """`repeats=auto` stops when the mean's 95% interval is within this fraction of it."""
    repeats_budget_s: Positive = 30
    """`repeats=auto` also stops after this long."""
    steps_per_sample: CountOrAuto = "auto"
    memory_passes: Annotated[Count, Field(ge=2)] = 2
    include_prepare: bool = False
    """Count the untimed stages in peak memory."""
    seed: Annotated[Whole, Field(lt=2**32)] = 0


class Control(Section):
    """How a sweep is run. No figure depends on these, and a sweep has one value of each."""

    x: Text | None = None
    """The key along which curves run."""
    show_samples: bool = False
    """Print every repeat, as well as the statistics."""
    tracking: Tracking = Field(default_factory=Tracking)
    output_dir: Text = "outputs"
    timeout: Seconds | None = None
    """The longest that one point may take, building included."""
    fail_fast: bool = False
    skip_after_oom: bool = True
    resume: bool | Text = False
    """True, or the folder of the sweep to continue."""
    dry_run: bool = False
    max_points: Count = 10_000
    objective: Names | None = None
    """The metrics that a sweeper such as Optuna optimises."""


class Point(Control, Settings):
    model: Annotated[ModelConfig, Field(discriminator="loader")]
    data: Annotated[DataConfig, Field(discriminator="kind")]
    seq_len: Positive | None = 10
    """In the data's unit. Null only for a single layer, which then has its published size."""
    batch_size: Count = 1
    rounds: Count = 1
    """Fresh workers in which the point is measured."""
    explain: bool = False
    """Also split the step by module, in passes of its own."""
