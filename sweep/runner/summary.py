"""Turns the loop's readings into a Result."""

from collections import defaultdict
from typing import Any

from sweep.machine import host
from sweep.results.quality import load_warnings, sample_warnings
from sweep.results.result import Result
from sweep.results.stats import Stats, relative_interval
from sweep.runner.loop import Plan, Readings

_INCIDENTS = {
    "non_finite_loss": "The loss was not finite in {}. Use a wider precision or a lower lr.",
    "skipped_step": "The gradient scaler skipped the optimiser in {}, so less work was done. "
    "Raise warmup so that the scale settles.",
    "recompiled": "torch.compile compiled again in {}. Raise warmup, or keep shapes fixed.",
    "allocator_retry": "The CUDA allocator had to empty its cache and retry in {}, which is slow. "
    "The point is at the edge of memory.",
    "shared_device": "Another process was on the GPU in {}. Measure again when the card is free.",
}


def summarize(readings: Readings, plan: Plan, foreign_bytes: int = 0) -> Result:
    """`foreign_bytes` is what the device's counter holds that is not the workload's."""
    samples = readings.samples
    time_s = Stats.of([sample.time_s for sample in samples])
    phases = {name: Stats.of([s.phases_s[name] for s in samples]) for name in samples[0].phases_s}
    incidents: dict[str, list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        for name in sample.incidents:
            incidents[name].append(index)
    memory = _memory(readings, foreign_bytes)

    warnings = sample_warnings(time_s) + load_warnings(readings.other_load)
    warnings += [
        _INCIDENTS[name].format(f"{len(indices)} of {time_s.n} timed repeats")
        for name, indices in incidents.items()
    ]
    warnings += [
        _INCIDENTS[name].format("a memory pass")
        for name in dict.fromkeys(readings.memory_incidents)
        if name not in incidents
    ]
    if plan.repeats == "auto":
        interval = relative_interval(time_s.samples)
        if interval > plan.repeats_tolerance:
            warnings.append(
                f"repeats=auto spent its {plan.repeats_budget_s:g} s with the mean known to "
                f"±{interval:.1%}, not ±{plan.repeats_tolerance:.1%}. Raise repeats_budget_s."
            )
    if not memory:
        warnings.append("The allocator keeps no peak on this device, so memory was not measured.")
    return Result(
        status="ok",
        warnings=warnings,
        time_s=time_s,
        time_parts_s=phases or None,
        steps_per_sample=readings.steps_per_sample,
        first_pass_s=readings.first_pass_s,
        incidents=dict(incidents) or None,
        process_peak_rss_bytes=host.peak_rss_bytes(),
        **memory,
    )


def _memory(readings: Readings, foreign_bytes: int) -> dict[str, Any]:
    samples = readings.samples
    counted = [s.peak_bytes - foreign_bytes for s in samples if s.peak_bytes is not None]
    peaks = counted or [peak.total for peak in readings.peaks]
    if not peaks:
        return {}
    memory: dict[str, Any] = {
        "peak_memory_bytes": Stats.of(peaks),
        "memory_method": "timed_repeats" if counted else "separate_passes",
    }
    if counted:
        memory["peak_reserved_bytes"] = max(sample.reserved_bytes or 0 for sample in samples)
    if readings.peaks:
        highest = max(readings.peaks, key=lambda peak: peak.total)
        # A counter also sees what no tensor owns: rounding, and the workspaces of libraries.
        other = highest.parts["other"] + max(0, max(peaks) - highest.total)
        memory["memory_parts_bytes"] = highest.parts | {"other": other}
    return memory
