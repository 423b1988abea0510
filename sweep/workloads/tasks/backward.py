"""`backward` and `train`."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from sweep.runner.tensors import size_of, tensors_in
from sweep.runner.workload import Mark
from sweep.workloads.batch import Batch
from sweep.workloads.model import LoadedModel
from sweep.workloads.tasks.forward import Autocast, ForwardTask

_SIZES = {
    "gradients": "gradients_bytes",
    "per_sample_gradients": "per_sample_gradients_bytes",
    "optimizer": "optimizer_state_bytes",
}


class BackwardTask(ForwardTask):
    """Forward, loss and backward; with an optimiser, `train`."""

    def __init__(
        self,
        model: LoadedModel,
        make_batch: Callable[[], Batch],
        autocast: Autocast | None,
        *,
        device: torch.device,
        accumulation: int,
        optimizer: torch.optim.Optimizer | None,
        scaled: bool,
    ) -> None:
        super().__init__(model, make_batch, autocast or nullcontext)
        self.loss: Callable[[Batch], Tensor] = model.loss
        self.run_backward: Callable[[Tensor], object] = Tensor.backward
        self._device = device
        self._accumulation = accumulation
        self._optimizer = optimizer
        self._scaler = torch.GradScaler(device.type, enabled=scaled)
        self._scale = self._scaler.get_scale()
        self._parameters = list(model.module.parameters())
        self._has_stepped = optimizer is None
        self._sizes: dict[str, int] = {}

    def prepare(self) -> Batch:
        self._clear_gradients()
        return self._make_batch()

    def step(self, batch: Batch, mark: Mark) -> list[Tensor]:
        losses = []
        for update in self.model.updates(batch) if self._optimizer else [batch]:
            # Also needed here: a step may have several updates, and a sample several steps.
            self._clear_gradients()
            losses += self._accumulate(update, mark)
            if self._optimizer:
                self._scaler.step(self._optimizer)
                self._scaler.update()
                mark("optimizer")
        return losses

    def _accumulate(self, batch: Batch, mark: Mark) -> list[Tensor]:
        return [self._backward(batch, mark) for _ in range(self._accumulation)]

    def _backward(self, batch: Batch, mark: Mark) -> Tensor:
        assert self._autocast
        with self._autocast():
            loss = self.loss(batch)
        mark("forward")
        share = loss if self._accumulation == 1 else loss / self._accumulation
        self.run_backward(self._scaler.scale(share))
        mark("backward")
        return loss.detach()

    def _clear_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def is_warm(self) -> bool:
        return self._has_stepped and super().is_warm()

    def holdings(self, batch: Batch | None) -> dict[str, list[Tensor]]:
        added = self._training_state()
        # A trace calls this after each phase, so it sees each update's gradients in full.
        for part, tensors in added.items():
            self._sizes[part] = max(self._sizes.get(part, 0), size_of(tensors, self._device))
        return super().holdings(batch) | added

    def companions(self, parameter: Tensor) -> list[Tensor]:
        state = self._optimizer.state.get(parameter) if self._optimizer else None
        gradient = parameter.grad if parameter.is_leaf else None
        return list(tensors_in(gradient, getattr(parameter, "grad_sample", None), state))

    def _training_state(self) -> dict[str, list[Tensor]]:
        state = {"gradients": [p.grad for p in self._parameters if p.grad is not None]}
        if self._optimizer:
            state["optimizer"] = list(tensors_in(list(self._optimizer.state.values())))
        return state

    def incidents(self, output: Any) -> list[str]:
        found = super().incidents(output)
        if not all(loss.isfinite() for loss in output):
            found.append("non_finite_loss")
        # The scaler lowers its scale exactly when it skips the optimiser.
        before, self._scale = self._scale, self._scaler.get_scale()
        if self._scale < before:
            found.append("skipped_step")
        else:
            self._has_stepped = True
        return found

    def sizes(self) -> dict[str, int]:
        self.holdings(None)
        return {name: self._sizes[part] for part, name in _SIZES.items() if part in self._sizes}
