"""Measures a loaded model under given settings. A worker and `sweep.measure` share this."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch

from sweep.config.schema.point import Settings
from sweep.measuring.checks import check_attention, check_precision, check_remembering
from sweep.measuring.passes import FurtherPass
from sweep.results.result import Result
from sweep.runner.conditions import Conditions, conditions
from sweep.runner.devices.base import Device
from sweep.runner.loop import Plan, Progress, collector_paused, take_readings
from sweep.runner.memory.meters import allocator_meter
from sweep.runner.summary import summarize
from sweep.workloads.assembly import assemble
from sweep.workloads.model import LoadedModel
from sweep.workloads.precision import choose_precision
from sweep.workloads.scoping import scope_of
from sweep.workloads.tasks.setup import Setup
from sweep.workloads.transforms.layerdrop import without_layerdrop


@contextmanager
def set_up(
    device: Device, settings: Settings, model: LoadedModel | None = None
) -> Iterator[Conditions]:
    """The model, once there is one, has a say in the precision."""
    hardware, precision = settings.hardware, choose_precision(settings, model, device.target)
    with (
        conditions(
            device,
            precision=precision.name,
            autocasts=precision.autocasts,
            reason=precision.reason,
            threads=hardware.threads,
            tf32=hardware.tf32,
            cudnn_benchmark=hardware.cudnn_benchmark,
            attention=hardware.attention,
        ) as entered,
        torch.inference_mode(False),
        torch.set_grad_enabled(settings.task.training),
    ):
        yield entered


def measure_model(
    setup: Setup,
    *,
    foreign_bytes: int = 0,
    progress: Progress | None = None,
    memory_limit: int | None = None,
    further: Sequence[FurtherPass] = (),
) -> Result:
    """Call this inside `set_up`. `memory_limit` is one that the device does not hold itself."""
    model, settings, device = setup.model, setup.settings, setup.conditions.device
    plan = Plan(
        warmup=settings.warmup,
        repeats=settings.repeats,
        repeats_tolerance=settings.repeats_tolerance,
        repeats_budget_s=settings.repeats_budget_s,
        steps_per_sample=settings.steps_per_sample,
        memory_limit=memory_limit,
        guard=not settings.hardware.compile,
    )
    meter = allocator_meter(device, settings.memory_passes, settings.include_prepare, foreign_bytes)
    with model.running(), without_layerdrop(model, setup.config, settings.task.training):
        workload = assemble(setup)
        with collector_paused():
            readings = take_readings(workload, device, meter, plan, progress)
            result = summarize(readings, workload, device, meter, plan)
            result = replace(result, scope=scope_of(model, setup.conditions))
            for make_pass in (check_precision, check_remembering, *further, check_attention):
                result = make_pass(setup, workload, result)
    warnings = setup.conditions.warnings + result.warnings
    return replace(result, warnings=warnings, parameters=model.count_parameters())
