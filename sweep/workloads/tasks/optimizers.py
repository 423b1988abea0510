"""Builds the optimiser of `task=train`."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from sweep.config.schema.model import Model
from sweep.config.schema.task import Task
from sweep.errors import SweepError, UnsupportedError, one_line, suggest
from sweep.workloads.sources.user_code import importable, locate


def choose_optimizer(task: Task, model: Model) -> tuple[str, dict[str, Any]]:
    """The task's optimiser, or else the model's. The model's arguments go with its own only."""
    name = task.optimizer or model.optimizer
    own = model.optimizer_args if name.lower() == model.optimizer.lower() else {}
    return name, own | task.optimizer_args


def trainable(module: nn.Module) -> list[nn.Parameter]:
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if not parameters:
        raise UnsupportedError("The model has no trainable parameters. Use task=inference.")
    return parameters


def build_optimizer(module: nn.Module, name: str, args: dict[str, Any]) -> torch.optim.Optimizer:
    parameters, kind = trainable(module), _optimizer_class(name)
    try:
        return kind(parameters, **{k: tuple(v) if type(v) is list else v for k, v in args.items()})
    except (TypeError, ValueError, RuntimeError) as error:
        raise SweepError(
            f"Cannot build the optimiser {name} with {args}: {one_line(error)}. "
            "Check task.optimizer_args."
        ) from None


def _optimizer_class(name: str) -> Any:
    if "." in name:
        with importable([Path.cwd()]):
            return locate(name, "task.optimizer")
    known = {
        key: kind
        for key, kind in vars(torch.optim).items()
        # L-BFGS runs the model a varying number of times in one step.
        if isinstance(kind, type) and key not in ("Optimizer", "LBFGS")
    }
    for key, kind in known.items():
        if key.lower() == name.lower():
            return kind
    raise SweepError(f"task.optimizer={name} is not an optimiser on offer. {suggest(name, known)}")
