"""One result from several: those of a point's ranks, or of its rounds."""

from collections.abc import Iterable
from dataclasses import replace

from sweep.results.result import Result
from sweep.results.stats import Stats


def merge_ranks(results: dict[int, Result]) -> Result:
    """The fullest rank's result. Every rank has the same times: the slowest's, step by step.

    `results` is in the order in which the ranks ended, since one's failure fails the rest.
    """
    failures = [(rank, result) for rank, result in results.items() if result.status != "ok"]
    if failures:
        rank, result = min(failures, key=lambda pair: pair[1].status != "oom")
        shared = result.status == "skipped"
        return replace(result, reason=result.reason if shared else f"Rank {rank}: {result.reason}")
    chips = {result.environment["device_name"] for result in results.values()}
    mixed = [f"The ranks ran on different hardware: {', '.join(sorted(chips))}."] * (len(chips) > 1)
    peaks = {str(n): int(peak) for n in sorted(results) if (peak := results[n].peak_bytes)}
    return replace(
        max(results.values(), key=lambda result: result.peak_bytes or 0),
        rank_peak_memory_bytes=peaks or None,
        warnings=_distinct(result.warnings for result in results.values()) + mixed,
    )


def merge_rounds(rounds: list[Result]) -> Result:
    """Every round's samples, pooled, and the median time of each round."""
    first, last = rounds[0], rounds[-1]
    times = [result.time_s for result in rounds if result.time_s]
    time_s = _pooled(times)
    assert time_s and first.time_s
    slower = time_s.mean / first.time_s.mean
    incidents: dict[str, list[int]] = {}
    for number, result in enumerate(rounds):
        before = sum(stats.n for stats in times[:number])
        for name, indices in (result.incidents or {}).items():
            incidents.setdefault(name, []).extend(before + index for index in indices)
    parts = {
        name: pooled
        for name in first.time_parts_s or {}
        if (pooled := _pooled((result.time_parts_s or {}).get(name) for result in rounds))
    }
    fullest = max(rounds, key=lambda result: result.peak_bytes or 0)
    return replace(
        first,
        curve=last.curve,
        time_s=time_s,
        time_rounds_s=Stats.of([stats.median for stats in times]),
        time_parts_s=parts or None,
        peak_memory_bytes=_pooled(result.peak_memory_bytes for result in rounds),
        memory_parts_bytes=fullest.memory_parts_bytes,
        throughput_per_s={k: v / slower for k, v in (first.throughput_per_s or {}).items()} or None,
        real_time_factor=first.real_time_factor and first.real_time_factor * slower,
        incidents=incidents or None,
        warnings=_distinct(result.warnings for result in rounds),
        environment=first.environment | {"finished": last.environment["finished"]},
    )


def _pooled(each: Iterable[Stats | None]) -> Stats | None:
    samples = [sample for stats in each if stats for sample in stats.samples]
    return Stats.of(samples) if samples else None


def _distinct(lists: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(warning for warnings in lists for warning in warnings))
