"""A model as the tasks see it. Each loader returns one."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from sweep.config.schema.data import (
    AudioData,
    AutoData,
    DataConfig,
    TensorData,
    TokenData,
    WaveformData,
)
from sweep.config.schema.point import Point
from sweep.errors import SweepError
from sweep.results.result import Parameters
from sweep.runner.tensors import tensors_in
from sweep.workloads.batch import Batch
from sweep.workloads.weights import Weights

DEFAULT_SAMPLE_RATE = 16_000

GENERIC_LOSS = "generic: the mean square of the outputs"

Loss = Callable[[Any, Any], Tensor]


class LoadedModel:
    """A bare module. A loader overrides what it knows better."""

    accepts: tuple[str, ...] = ()
    """The kinds of data that it takes, or nothing if that is unknown. `auto` is the first."""
    sample_rate: int | None = None
    vocab_size: int | None = None
    batch_first = True
    criterion: Loss | None = None
    """The user's own loss, of the output and the labels."""
    loss_name = GENERIC_LOSS
    is_built_in = False
    """Whether it is known to repeat, and to compute in the precision that is asked for."""
    takes_one_tensor = False

    def __init__(self, module: nn.Module, untimed: nn.Module | None = None) -> None:
        self.module = module
        """All that is timed."""
        self.untimed = untimed if untimed is not None else nn.Module()
        self.facts: dict[str, Any] = {"timed": [type(module).__name__]}
        """Recorded in the result, under `workload`."""
        self.notes: list[str] = []
        """What the user should know about what is measured."""
        self.stand_ins: list[str] = []
        """A clause for each way in which it is not run as its owner would run it."""

    @cached_property
    def weights(self) -> Weights:
        return Weights(self.module)

    def choose_data(self, point: Point) -> DataConfig:
        """The point's data with its blanks filled in, or an error if this model cannot take it."""
        data, label = point.data, point.model.label
        if isinstance(data, AutoData):
            data = self._auto_data(data, label)
        if self.accepts and data.kind not in self.accepts:
            raise SweepError(
                f"{label} cannot take data={data.kind}. "
                f"Use {' or '.join(f'data={kind}' for kind in self.accepts)}."
            )
        if (
            isinstance(data, TensorData)
            and self.takes_one_tensor
            and (data.kwargs or data.args[1:])
        ):
            raise SweepError(
                f"Each stage of {label} takes one tensor, so data.kwargs and further data.args "
                "would be dropped. Give one, or use model=torch."
            )
        if isinstance(data, WaveformData | AudioData):
            rate = data.sample_rate or self.sample_rate or DEFAULT_SAMPLE_RATE
            if self.sample_rate not in (None, rate):
                raise SweepError(
                    f"data.sample_rate={rate}, but {label} expects {self.sample_rate} Hz, so its "
                    "seconds would be wrong. Leave data.sample_rate out, or change the model's."
                )
            return data.model_copy(update={"sample_rate": rate})
        if isinstance(data, TokenData):
            size = data.vocab_size or self.vocab_size
            if size is None or size > (self.vocab_size or size):
                cause = f"has {self.vocab_size} tokens" if size else "does not say how many it has"
                raise SweepError(
                    f"Tokens must be in range, and {label} {cause}. Set data.vocab_size."
                )
            return data.model_copy(update={"vocab_size": size})
        return data

    def _auto_data(self, data: AutoData, label: str) -> DataConfig:
        if "waveform" in self.accepts:
            return WaveformData(kind="waveform", shortest=data.shortest)
        if "tokens" in self.accepts:
            return TokenData(kind="tokens", shortest=data.shortest)
        raise SweepError(f"data=auto cannot tell what {label} takes. Choose one from `sweep list`.")

    def check_length(self, seq_len: float) -> None:
        """Raise SweepError for a length that the architecture cannot take."""

    def set_mode(self, training: bool, batch_size: int) -> None:
        """The untimed stages stay in train mode, in which a normaliser gathers its statistics."""
        self.module.train(training)

    def preprocess(self, raw: Batch, generator: torch.Generator) -> Batch:
        """The untimed stages: from the data, on the device, to the module's arguments."""
        return replace(raw, lengths=None)

    def forward(self, batch: Batch) -> Any:
        return self.module(*batch.args, **batch.kwargs)

    def loss(self, batch: Batch) -> Tensor:
        """The forward pass and the loss."""
        if self.criterion:
            return self.criterion(self.forward(batch), batch.labels)
        outputs = [tensor for tensor in tensors_in(self.forward(batch)) if tensor.requires_grad]
        if not outputs:
            raise SweepError(
                "No output of the model has a gradient, so there is no backward pass. "
                "Use task=forward or task=inference, or unfreeze some parameters."
            )
        losses = [
            (output.abs() if output.is_complex() else output).float().square().mean()
            for output in outputs
        ]
        return sum(losses[1:], losses[0])

    def updates(self, batch: Batch) -> list[Batch]:
        """The batch of each optimiser update in one training step."""
        return [batch]

    def children(self, module: nn.Module) -> list[tuple[str, nn.Module]]:
        """The modules directly inside one, by the names that the user knows them by."""
        return [(name, child) for name, child in module._modules.items() if child is not None]

    def own_parameters(self, module: nn.Module) -> list[Tensor]:
        return [*module.parameters(recurse=False), *self.weights.packed_in(module)]

    def parameters(self) -> list[Tensor]:
        return [*self.module.parameters(), *self.weights.unregistered, *self.weights.packed()]

    def count_parameters(self) -> Parameters:
        known = [each for each in self.parameters() if not nn.parameter.is_lazy(each)]
        total = sum(each.numel() for each in known)
        trainable = sum(each.numel() for each in known if each.requires_grad)
        return Parameters(total, trainable, total - trainable)

    def describe(self) -> dict[str, Any]:
        """The facts and notes, with the `implementation` of each module that chooses one."""
        chosen = {
            type(module).__name__: name
            for module in self.module.modules()
            if isinstance(name := vars(module).get("implementation"), str)
        }
        notes = self.notes + [f"{kind} ran on {name}." for kind, name in chosen.items()]
        return self.facts | {"notes": notes} | ({"implementations": chosen} if chosen else {})
