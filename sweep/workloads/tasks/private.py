"""Per-sample gradients and DP-SGD, by Opacus."""

import traceback
from typing import Any

import torch
from torch import Tensor

from sweep.config.schema.task import Task
from sweep.errors import UnsupportedError, one_line
from sweep.runner.memory.oom import is_out_of_memory
from sweep.runner.tensors import tensors_in
from sweep.runner.workload import Mark
from sweep.workloads.batch import Batch
from sweep.workloads.model import LoadedModel
from sweep.workloads.sources.packages import import_opacus
from sweep.workloads.tasks.backward import BackwardTask

_THEIR_CODE = ("opacus", "_expanded_weights", "_per_sample_grad", "_functorch")


def make_private(
    model: LoadedModel,
    optimizer: torch.optim.Optimizer | None,
    task: Task,
    precision: str,
    batch_size: int,
) -> torch.optim.Optimizer | None:
    """Wrap the model's module in place, and return the optimiser that clips and adds noise."""
    opacus = import_opacus()
    if not task.has_backward:
        raise UnsupportedError("task.privacy needs gradients. Use task=backward or train.")
    if optimizer and precision == "fp16":
        raise UnsupportedError(
            "Opacus would clip gradients that fp16's scaler has scaled. "
            "Use hardware.precision=fp32 or bf16."
        )
    if errors := opacus.validators.ModuleValidator.validate(model.module, strict=False):
        raise UnsupportedError(f"Opacus refuses this model: {one_line(errors[0])}")
    if task.privacy == "ew" and not model.batch_first:
        raise UnsupportedError(
            "Opacus's ew mode takes only inputs with the batch first. Use task.privacy=hooks."
        )
    try:
        if task.privacy == "ew":
            model.module = opacus.grad_sample.GradSampleModuleExpandedWeights(model.module)
        else:
            model.module = opacus.GradSampleModule(
                model.module,
                batch_first=model.batch_first,
                force_functorch=task.privacy == "functorch",
            )
    except NotImplementedError as error:
        raise UnsupportedError(f"Opacus refuses this model: {one_line(error)}") from None
    if optimizer is None:
        return None
    return opacus.optimizers.DPOptimizer(
        optimizer,
        noise_multiplier=task.noise_multiplier,
        max_grad_norm=task.max_grad_norm,
        expected_batch_size=batch_size,
    )


class PrivateTask(BackwardTask):
    def step(self, batch: Batch, mark: Mark) -> list[Tensor]:
        try:
            return super().step(batch, mark)
        except (RuntimeError, ValueError, TypeError, AttributeError, AssertionError) as error:
            if is_out_of_memory(error) or not _is_theirs(error):
                raise
            raise UnsupportedError(
                f"Opacus cannot give per-sample gradients this way: {one_line(error)}"
            ) from None

    def _clear_gradients(self) -> None:
        parameter: Any
        for parameter in self._parameters:
            parameter.grad = parameter.grad_sample = parameter.summed_grad = None

    def _training_state(self) -> dict[str, list[Tensor]]:
        def kept(name: str) -> list[Tensor]:
            return list(tensors_in([getattr(p, name, None) for p in self._parameters]))

        state = super()._training_state()
        return state | {
            "per_sample_gradients": kept("grad_sample"),
            "optimizer_scratch": kept("summed_grad"),
        }


def _is_theirs(error: Exception) -> bool:
    """Whether it was raised by the per-sample machinery, rather than by the model under it."""
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    in_transform = any("_functorch" in file for file in files)
    return in_transform or any(name in files[-1] for name in _THEIR_CODE)
