"""The keys of `model`, for each loader.

A new loader is a class here, listed in `ModelConfig`, and a module of its name in
`workloads/loaders`. All else that is known of a loader is a class variable of its class.
"""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import (
    Field,
)

from sweep.config.schema.base import Lower, Names, Positive, Section, Text


class Model(Section):
    arguments_key: ClassVar[str] = "args"
    """The key to check when the model cannot be built."""
    named_by: ClassVar[str | None] = None
    """The key after whose value the model is labelled, when the bare loader is chosen."""
    needs_length: ClassVar[bool] = True
    traceable: ClassVar[bool] = True
    """Whether it can be built on fake tensors, for a prediction."""
    says: ClassVar[dict[str, str | None]] = {
        # The result's scope states the stages, the weights and the optimiser.
        **dict.fromkeys(("label", "loader", "min_seq_len", "max_seq_len", "timed", "untimed")),
        **dict.fromkeys(("optimizer", "optimizer_args", "pretrained")),
        "layerdrop": "layer-drop on",
        "recipe": "the recipe {}",
        "overlay": "the overlay {}",
        "overrides": "the recipe's keys set to ({})",
        "args": "the model's arguments set to ({})",
        "checkpoint": "weights from {}",
        "_target_": "the module {}",
        "name": "the Hugging Face model {}",
        "path": "the Keras model {}",
    }

    label: Text = "model"
    """Its name in tables and plots. By default the name of its YAML, or of what that loads."""
    min_seq_len: Positive | None = None
    max_seq_len: Positive | None = None
    layerdrop: bool = False
    """Keep the model's layer-drop, which makes the cost of a pass random."""
    optimizer: Text = "AdamW"
    optimizer_args: dict[str, Any] = Field(default_factory=dict)

    @staticmethod
    def short_name(value: str) -> str:
        """A label, from the value of `named_by`."""
        return Path(value).stem

    def slow_imports(self) -> list[str]:
        """What the fork server should import once, besides the loader."""
        return []


class RecipeModel(Model):
    arguments_key = "overrides"
    named_by = "recipe"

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
    named_by = "_target_"

    loader: Literal["torch"]
    target: Text = Field(alias="_target_")
    args: dict[str, Any] = Field(default_factory=dict)
    checkpoint: Text | None = None
    lengths_arg: Text | None = None
    """The keyword under which `forward` takes the items' relative lengths, if it does."""

    @staticmethod
    def short_name(value: str) -> str:
        return re.split(r"[.:]", value)[-1]


class HfModel(Model):
    named_by = "name"

    loader: Literal["hf"]
    name: Text
    args: dict[str, Any] = Field(default_factory=dict)
    """Changes to its config."""
    pretrained: bool = False

    @staticmethod
    def short_name(value: str) -> str:
        return Path(value).name or value


class EnformerModel(Model):
    loader: Literal["enformer"]
    args: dict[str, Any] = Field(default_factory=dict)


class KerasFile(Model):
    arguments_key = "path"
    named_by = "path"
    traceable = False

    loader: Literal["keras"]
    path: Text


LayerName = Literal[
    "linear", "conv", "conv1d", "conv2d", "conv3d", "layernorm", "instancenorm", "groupnorm",
    "embedding", "mha", "rnn", "gru", "lstm", "dpmha", "dprnn", "dpgru", "dplstm",
]  # fmt: skip


class LayerModel(Model):
    named_by = "layer"
    needs_length = False

    loader: Literal["layer"]
    layer: Annotated[LayerName, Lower]
    config: Text | None = None
    """A config.json of Opacus's layer benchmarks. By default their published sizes."""
    args: dict[str, Any] = Field(default_factory=dict)

    @staticmethod
    def short_name(value: str) -> str:
        return value.lower()

    def slow_imports(self) -> list[str]:
        return ["opacus"] if self.layer.startswith("dp") else []


ModelConfig = RecipeModel | TorchModel | HfModel | EnformerModel | LayerModel | KerasFile
LOADERS: dict[str, type[Model]] = {
    get_args(kind.model_fields["loader"].annotation)[0]: kind for kind in get_args(ModelConfig)
}
