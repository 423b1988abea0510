"""`forward` and `inference`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from torch import Tensor

from sweep.runner.tensors import tensors_in
from sweep.runner.workload import Mark
from sweep.workloads.batch import Batch
from sweep.workloads.model import LoadedModel
from sweep.workloads.transforms.compiling import CompileWatch

Autocast = Callable[[], AbstractContextManager[Any]]


class ForwardTask:
    """`forward` and `inference`, which differ only in the modes that the caller has set."""

    def __init__(
        self, model: LoadedModel, make_batch: Callable[[], Batch], autocast: Autocast | None
    ) -> None:
        self.model = model
        self.compiled: CompileWatch | None = None
        self._make_batch = make_batch
        self._autocast = autocast

    def prepare(self) -> Batch:
        return replace(self._make_batch(), labels=None)

    def step(self, batch: Batch, mark: Mark) -> object:
        if self._autocast is None:
            return self.model.forward(batch)
        # Entered in each step, so that each pays for casting the weights, as in training.
        with self._autocast():
            return self.model.forward(batch)

    def is_warm(self) -> bool:
        return self.compiled is None or self.compiled.has_run

    def holdings(self, batch: Batch | None) -> dict[str, list[Tensor]]:
        modules = (self.model.module, self.model.untimed)
        return {
            "parameters": [p for module in modules for p in module.parameters()],
            "buffers": [b for module in modules for b in module.buffers()],
            "inputs": list(tensors_in(batch.args, batch.kwargs, batch.lengths)) if batch else [],
            "labels": list(tensors_in(batch.labels)) if batch else [],
        }

    def attached(self) -> list[Tensor]:
        return list(tensors_in(self.model.module, self.model.untimed))

    def incidents(self, output: object) -> list[str]:
        return ["recompiled"] if self.compiled and self.compiled.compiled_again() else []

    def companions(self, parameter: Tensor) -> list[Tensor]:
        """What training keeps for one parameter: its gradient and the optimiser's state."""
        return []

    def sizes(self) -> dict[str, int]:
        """Fields of the result with the full size of what training adds."""
        return {}
