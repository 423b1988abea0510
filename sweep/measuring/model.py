"""Measures a loaded model under given settings. A worker and `sweep.measure` share this."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from typing import Any

import torch

from sweep.config.schema.model import Model
from sweep.config.schema.point import Settings
from sweep.results.explanation import Explanation
from sweep.results.result import Result
from sweep.runner.conditions import Conditions, conditions
from sweep.runner.devices.base import Device
from sweep.runner.internals.profiler import tracing
from sweep.runner.loop import Plan, Progress, Readings, take_readings
from sweep.runner.summary import summarize
from sweep.workloads.assembly import assemble
from sweep.workloads.batch import Batch
from sweep.workloads.model import LoadedModel
from sweep.workloads.tasks.forward import ForwardTask
from sweep.workloads.transforms.layerdrop import without_layerdrop


@contextmanager
def set_up(device: Device, settings: Settings) -> Iterator[Conditions]:
    knobs = settings.hardware.model_dump(exclude={"device", "compile", "memory_limit", "devices"})
    with (
        conditions(device, **knobs) as entered,
        torch.inference_mode(False),
        torch.set_grad_enabled(settings.task.name != "inference"),
    ):
        yield entered


def measure_model(
    model: LoadedModel,
    config: Model,
    make_batch: Callable[[], Batch],
    settings: Settings,
    entered: Conditions,
    *,
    batch_size: int = 1,
    foreign_bytes: int = 0,
    progress: Progress | None = None,
    memory_limit: int | None = None,
    explained: Callable[[Explanation], None] | None = None,
) -> Result:
    """Call this inside `set_up`. `memory_limit` is one that the device does not hold itself."""
    keys = {field.name for field in fields(Plan)} & Settings.model_fields.keys()
    plan = Plan(
        **{key: getattr(settings, key) for key in keys},
        memory_limit=memory_limit,
        guard=not settings.hardware.compile,
    )
    with ExitStack() as stack:
        if not _wants_layerdrop(config):
            rate = stack.enter_context(without_layerdrop(model.module))
            if rate and settings.task.name != "inference":
                model.notes.append(
                    f"Layer-drop ({rate:g}) is off, so that every pass does the same work. "
                    "Set model.layerdrop to keep it."
                )
        workload = assemble(model, config, make_batch, settings, entered, batch_size)
        found: dict[str, Any] = {}

        def explain(readings: Readings) -> None:
            if explained is None:
                return
            if (
                workload.compiled
                or settings.hardware.devices > 1
                or settings.task.privacy == "functorch"
            ):
                model.notes.append(
                    "explain has no effect with hardware.compile, hardware.devices or functorch."
                )
                return
            from sweep.profiling.layers import Explainer  # slow, and few sweeps need it

            if progress:
                progress("explaining", 1, None)
            explainer = Explainer(workload, entered.device, plan.include_prepare)
            explanation = explainer.explain(summarize(readings, plan, foreign_bytes))
            found["flops"] = explanation.total_flops
            found["static_estimate_bytes"] = explanation.static_estimate_bytes
            explained(explanation)

        readings = take_readings(workload, entered.device, plan, progress, explain)
        found |= workload.sizes()
        result = replace(summarize(readings, plan, foreign_bytes), **found)
        warnings = entered.warnings + result.warnings
        if workload.compiled:
            result = replace(result, compile_s=workload.compiled.seconds())
            model.facts["compiled_graphs"] = workload.compiled.graphs()
        if settings.hardware.attention != "auto" and not _calls_attention(workload, entered.device):
            warnings.append(
                f"hardware.attention={settings.hardware.attention} had no effect: "
                "this model never called scaled_dot_product_attention."
            )
    return replace(result, warnings=warnings, parameters=model.count_parameters())


def _wants_layerdrop(config: Model) -> bool:
    """Setting a layer-drop key by hand is asking for it."""
    given = config.plain()
    typed = {**given.get("overrides", {}), **given.get("args", {})}
    return config.layerdrop or "layerdrop" in repr(typed).replace("_", "")


def _calls_attention(workload: ForwardTask, device: Device) -> bool:
    batch = workload.prepare()
    with tracing(device.target, operators=True) as events:
        workload.step(batch, lambda phase: None)
    return any(isinstance(event, str) and "scaled_dot_product" in event for event in events)
