"""A training step under DistributedDataParallel."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sweep.runner.workload import Mark
from sweep.workloads.batch import Batch
from sweep.workloads.model import LoadedModel
from sweep.workloads.tasks.backward import BackwardTask


class _Loss(nn.Module):
    """DDP must see the whole forward pass, and a model's loss may call more than its module."""

    def __init__(self, model: LoadedModel) -> None:
        super().__init__()
        self.module = model.module
        self._loss = model.loss
        self.mark: Mark = lambda phase: None

    def forward(self, batch: Batch) -> Tensor:
        self.mark("buffer_sync")  # DDP has just sent rank 0's buffers to the others.
        return self._loss(batch)


class ParallelTask(BackwardTask):
    """Make this once the process group exists."""

    def __init__(self, model: LoadedModel, *args: Any, **kwargs: Any) -> None:
        super().__init__(model, *args, **kwargs)
        unused = model.facts["find_unused_parameters"] = self._has_unused_parameters()
        self.loss = self._parallel = DistributedDataParallel(
            _Loss(model), find_unused_parameters=unused
        )
        self._steps = 0
        # DDP's buckets, a copy of the gradients, have no Python tensor for the CPU's meter to
        # find. This stands in for them, and takes no real memory since it is never written.
        size = sum(p.nbytes for p in self._parameters if p.requires_grad)
        self._buckets = [torch.empty(size, dtype=torch.uint8)]

    def _has_unused_parameters(self) -> bool:
        assert self._autocast
        update = self.model.updates(self.prepare())[0]
        with self._autocast():
            loss = self.model.loss(update)
        loss.backward()
        return any(p.requires_grad and p.grad is None for p in self._parameters)

    def _accumulate(self, batch: Batch, mark: Mark) -> list[Tensor]:
        self._parallel.module.mark = mark
        with self._parallel.no_sync():
            losses = [self._backward(batch, mark) for _ in range(self._accumulation - 1)]
        self._steps += 1
        return [*losses, self._backward(batch, mark)]

    def is_warm(self) -> bool:
        # In its second step, DDP rebuilds its buckets in the order that the gradients came.
        return self._steps >= 2 and super().is_warm()

    def attached(self) -> list[Tensor]:
        return super().attached() + self._buckets
