"""Passes that follow the timed and the metered ones. Each adds to the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sweep.results.explanation import Explanation
from sweep.results.result import Result
from sweep.runner.internals.profiler import tracing
from sweep.runner.loop import Progress
from sweep.runner.workload import Workload
from sweep.workloads.tasks.setup import Setup

FurtherPass = Callable[[Setup, Workload, Result], Result]


@dataclass(frozen=True)
class Explain:
    keep: Callable[[Explanation], None]
    progress: Progress | None = None

    def __call__(self, setup: Setup, workload: Workload, result: Result) -> Result:
        settings = setup.settings
        hardware = settings.hardware
        if hardware.compile or hardware.devices > 1 or settings.task.privacy == "functorch":
            setup.model.notes.append(
                "explain has no effect with hardware.compile, hardware.devices or functorch."
            )
            return result
        from sweep.profiling.layers import Explainer  # slow, and few sweeps need it

        if self.progress:
            self.progress("explaining", 1, None)
        device = setup.conditions.device
        found = Explainer(setup.model, workload, device, settings.include_prepare).explain(result)
        self.keep(found)
        return replace(
            result, flops=found.total_flops, static_estimate_bytes=found.static_estimate_bytes
        )


def check_attention(setup: Setup, workload: Workload, result: Result) -> Result:
    if (asked := setup.settings.hardware.attention) == "auto":
        return result
    batch = workload.prepare()
    with tracing(setup.conditions.device.target, operators=True) as events:
        workload.step(batch, lambda phase: None)
    if any(isinstance(event, str) and "scaled_dot_product" in event for event in events):
        return result
    warning = (
        f"hardware.attention={asked} had no effect: "
        "this model never called scaled_dot_product_attention."
    )
    return replace(result, warnings=[*result.warnings, warning])
