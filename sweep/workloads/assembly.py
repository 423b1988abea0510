"""Joins a model, a task and the knobs into the Workload that the runner measures."""

from collections.abc import Callable

from sweep.config.schema.model import Model
from sweep.config.schema.point import Settings
from sweep.errors import UnsupportedError
from sweep.runner.conditions import Conditions
from sweep.workloads.batch import Batch
from sweep.workloads.model import LoadedModel
from sweep.workloads.tasks import private
from sweep.workloads.tasks.backward import BackwardTask
from sweep.workloads.tasks.ddp import ParallelTask
from sweep.workloads.tasks.forward import ForwardTask
from sweep.workloads.tasks.optimizers import build_optimizer, choose_optimizer
from sweep.workloads.transforms.checkpointing import checkpoint_blocks
from sweep.workloads.transforms.compiling import CompileWatch


def assemble(
    model: LoadedModel,
    config: Model,
    make_batch: Callable[[], Batch],
    settings: Settings,
    conditions: Conditions,
    batch_size: int = 1,
) -> ForwardTask:
    """Changes the module in place: its mode, and whatever the knobs ask for."""
    task = settings.task
    model.set_mode(task.name != "inference", batch_size)
    if task.accumulation > 1 and not task.has_backward:
        raise UnsupportedError("task.accumulation needs gradients. Use task=backward or train.")
    if task.checkpointing:
        if task.name == "inference":
            raise UnsupportedError("task.checkpointing needs a graph. Use another task.")
        model.facts["checkpointed"] = checkpoint_blocks(model.module)

    optimizer = None
    if task.name == "train":
        name, args = choose_optimizer(task, config)
        optimizer = build_optimizer(model.module, name, args)
        model.facts["optimizer"] = {"name": type(optimizer).__name__, **args}
    kind = BackwardTask
    if settings.hardware.devices > 1:
        if not task.has_backward or task.privacy != "none":
            raise UnsupportedError(
                "hardware.devices measures ranks that average their gradients. "
                "Use task=backward or train, with task.privacy=none."
            )
        kind = ParallelTask
    if task.privacy != "none":
        optimizer = private.make_private(model, optimizer, task, conditions.precision, batch_size)
        kind = private.PrivateTask

    workload = ForwardTask(model, make_batch, conditions.autocast)
    if task.has_backward:
        model.facts["loss"] = model.loss_name
        workload = kind(
            model,
            make_batch,
            conditions.autocast,
            device=conditions.device.target,
            accumulation=task.accumulation,
            optimizer=optimizer,
            scaled=optimizer is not None and conditions.precision == "fp16",
        )
    if settings.hardware.compile:
        workload.compiled = CompileWatch(model.module)
    return workload
