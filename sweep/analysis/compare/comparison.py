"""Ratios of time and memory, with intervals and a verdict. docs/compare.md gives the method."""

import math
from dataclasses import dataclass
from typing import Any

from sweep.analysis.compare.intervals import Estimate, Ratio, of_mean, of_median, of_rounds, ratio
from sweep.analysis.compare.matching import Pairing
from sweep.results.quantities import MEMORY, TIME, Quantity, further_quantities
from sweep.results.result import Result, flatten

# With one round, the noise between processes is unknown. So an interval must clear this as well.
ONE_ROUND_MARGIN = 0.10
_SHOULD_MATCH = {
    "environment": (
        "device",
        "device_name",
        "threads",
        "precision",
        "tf32",
        "cuda",
        "cudnn",
        "host",
    ),
    "config": ("seq_len", "batch_size", "task.name"),
}


@dataclass(frozen=True)
class PointRatios:
    x: str
    x_value: float
    status_a: str
    status_b: str
    time: Ratio | None
    memory: Ratio | None
    others: dict[str, Ratio] | None = None
    """Of any further quantities, by name."""


@dataclass(frozen=True)
class Comparison:
    a: str
    b: str
    points: list[PointRatios]
    time: Ratio | None
    memory: Ratio | None
    """The geometric means over the points."""
    verdict: str | None
    """Of B's time: "faster", "slower" or "no clear difference". None if no time was measured."""
    rounds: int
    interleaved: bool
    warnings: list[str]
    others: dict[str, Ratio] | None = None


def compare_pairs(pairing: Pairing) -> Comparison:
    timed = [(a, b) for a, b in pairing.pairs if a.time_s and b.time_s]
    rounds = min((r.time_rounds_s.n if r.time_rounds_s else 1 for p in timed for r in p), default=1)
    interleaved = rounds > 1 and all(_sweep_of(a) == _sweep_of(b) for a, b in timed)

    def time_ratio(pairs: list[tuple[Result, Result]]) -> Ratio | None:
        if rounds == 1:
            return _by_repeats(pairs, TIME)
        return _by_rounds(pairs, rounds, interleaved)

    points = [
        PointRatios(
            b.curve.x,
            b.curve.x_value,
            a.status,
            b.status,
            time_ratio([(a, b)]) if a.time_s and b.time_s else None,
            _by_repeats([(a, b)], MEMORY),
            _others([(a, b)]),
        )
        for a, b in pairing.pairs
        if b.curve
    ]
    time = time_ratio(timed) if timed else None
    return Comparison(
        pairing.a,
        pairing.b,
        points,
        time,
        _by_repeats(pairing.pairs, MEMORY),
        _verdict(time, margin=ONE_ROUND_MARGIN if rounds == 1 else 0),
        rounds,
        interleaved,
        _warnings(pairing),
        _others(pairing.pairs),
    )


def regressions(comparison: Comparison, limit: float) -> list[str]:
    """Why a gate at `limit`, such as 0.05, fails. Noise alone does not fail it."""
    found, time = [], comparison.time
    if comparison.a and not comparison.b:
        found.append(f"{comparison.a} is missing from B")
    elif comparison.points and not (time or comparison.memory):
        found.append(f"{comparison.b} has no figure to compare")
    if time and comparison.verdict == "slower" and time.value > 1 + limit:
        found.append(f"{comparison.b} takes {time.value - 1:.1%} more time")
    for point in comparison.points:
        where, memory = f"{comparison.b} at {point.x}={point.x_value}", point.memory
        if point.status_a == "ok" and point.status_b != "ok":
            found.append(f"{where} ends in {point.status_b}")
        elif memory and memory.value > 1 + limit and (memory.low or memory.value) > 1:
            found.append(f"{where} takes {memory.value - 1:.1%} more memory")
    return found


def _sweep_of(result: Result) -> Any:
    return result.environment.get("started")


def _others(pairs: list[tuple[Result, Result]]) -> dict[str, Ratio] | None:
    further = further_quantities(b for _, b in pairs)
    return {q.name: found for q in further if (found := _by_repeats(pairs, q))} or None


def _by_repeats(pairs: list[tuple[Result, Result]], quantity: Quantity) -> Ratio | None:
    estimate = of_median if quantity.centre == "median" else of_mean
    both = ((quantity.stats(a), quantity.stats(b)) for a, b in pairs)
    return ratio(
        [
            (estimate([*map(math.log, a.samples)]), estimate([*map(math.log, b.samples)]))
            for a, b in both
            if a and b and a.min > 0 and b.min > 0
        ]
    )


def _by_rounds(pairs: list[tuple[Result, Result]], rounds: int, interleaved: bool) -> Ratio | None:
    def logs(result: Result) -> list[float]:
        assert result.time_rounds_s
        return [*map(math.log, result.time_rounds_s.samples[:rounds])]

    if not interleaved:
        ours, theirs = (of_rounds([logs(pair[side]) for pair in pairs]) for side in (0, 1))
        return ratio([(ours, theirs)])
    gaps = [[y - x for x, y in zip(logs(a), logs(b), strict=True)] for a, b in pairs]
    return ratio([(Estimate(0, variance=0, degrees=1), of_rounds(gaps))])


def _verdict(time: Ratio | None, margin: float) -> str | None:
    if time is None:
        return None
    if time.low and time.low > 1 + margin:
        return "slower"
    return "faster" if time.high and time.high < 1 / (1 + margin) else "no clear difference"


def _warnings(pairing: Pairing) -> list[str]:
    differences: dict[str, str] = {}
    for pair in pairing.pairs:
        ours, theirs = map(_setting, pair)
        for key in ours:
            if key in theirs and ours[key] != theirs[key]:
                differences.setdefault(key, f"{key} differs: {ours[key]} against {theirs[key]}.")
    warnings = list(differences.values())
    if pairing.unmatched:
        warnings.append(f"Points with no partner, and so left out: {pairing.unmatched}.")
    return warnings


def _setting(result: Result) -> dict[str, Any]:
    setting = {"source": result.source, **result.environment.get("versions", {})}
    for field, keys in _SHOULD_MATCH.items():
        flat = flatten(getattr(result, field))
        setting |= {key: flat[key] for key in keys if key in flat}
    return setting
