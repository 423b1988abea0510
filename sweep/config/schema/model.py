"""The keys of `model`, for each loader."""

from typing import Annotated, Any, Literal

from pydantic import (
    Field,
)

from sweep.config.schema.base import Lower, Names, Positive, Section, Text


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


ModelConfig = RecipeModel | TorchModel | HfModel | EnformerModel | LayerModel | KerasFile
