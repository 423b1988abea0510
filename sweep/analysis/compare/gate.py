"""Whether a comparison passes `--fail-above`."""

from sweep.analysis.compare.comparison import ONE_ROUND_MARGIN, Comparison
from sweep.results.quantities import quantity_named

# Noise does not fail a gate, unless it may hide a slowdown as large as this.
_TOO_LARGE_TO_DOUBT = 0.5


def regressions(comparison: Comparison, limit: float) -> list[str]:
    """Why a gate at `limit`, such as 0.05, fails. One that cannot tell does not pass."""
    time = comparison.time
    found = [f"cannot tell for {comparison.b}: {why}" for why in comparison.blind_spots]
    if comparison.a and not comparison.b:
        found.append(f"{comparison.a} is missing from B")
    elif comparison.points and not (time or comparison.memory):
        found.append(f"{comparison.b} has no figure to compare")
    if time and comparison.verdict == "slower" and time.value > 1 + limit:
        found.append(f"{comparison.b} takes {time.value - 1:.1%} more time")
    elif time and time.low is None:
        found.append(
            f"cannot tell for {comparison.b}: one sample has no interval, so raise repeats"
        )
    elif time and time.value > 1 + max(limit, _TOO_LARGE_TO_DOUBT):
        found.append(
            f"{comparison.b} seems to take {time.value - 1:.0%} more time, with too much noise to "
            "be sure, so raise repeats or rounds"
        )
    elif time:
        found += [
            f"{comparison.b} at {p.x}={p.x_value} takes {p.time.value - 1:.1%} more time"
            for p in comparison.points
            if p.time and p.x_value in comparison.slower_at and p.time.value > 1 + limit
        ]
    # A slower first token can hide in the time of a long output.
    margin = ONE_ROUND_MARGIN if comparison.rounds == 1 else 0
    for name, ratio in (comparison.others or {}).items():
        quantity = quantity_named(name)
        if quantity.is_gated and (ratio.low or 0) > 1 + margin and ratio.value > 1 + limit:
            found.append(f"{comparison.b} has {ratio.value - 1:.1%} more {quantity.title.lower()}")
    for point in comparison.points:
        where, memory = f"{comparison.b} at {point.x}={point.x_value}", point.memory
        if point.status_a == "ok" and point.status_b != "ok":
            found.append(f"{where} ends in {point.status_b}")
        elif memory and memory.value > 1 + limit and (memory.low or memory.value) > 1:
            found.append(f"{where} takes {memory.value - 1:.1%} more memory")
    return found
