"""Warnings about samples that should not be trusted as they stand."""

import statistics
from itertools import combinations

from sweep.results.stats import Stats

WIDE_SPREAD = 0.10
DRIFT = 0.05
BUSY = 0.10
# For a fit. Three points always lie on a parabola, so they cannot show that it is the right shape.
MIN_POINTS = 4


def sample_warnings(time_s: Stats) -> list[str]:
    warnings = []
    if time_s.std is not None and time_s.std > WIDE_SPREAD * time_s.mean:
        warnings.append(
            f"Times spread widely: std is {time_s.std / time_s.mean:.0%} of the mean. "
            "Quote the median, raise repeats or use a quieter machine."
        )
    if drift := _drift(time_s.samples):
        warnings.append(
            f"Times drift: the second half is {abs(drift):.0%} "
            f"{'slower' if drift > 0 else 'faster'} than the first. "
            "Raise warmup, or check for throttling and other jobs."
        )
    return warnings


def load_warnings(other_load: float | None) -> list[str]:
    """`other_load` is the share of our CPUs that other work took during the timed repeats."""
    if other_load is None or other_load <= BUSY:
        return []
    return [
        f"The machine was busy: other work took {other_load:.0%} of the CPUs during the timed "
        "repeats. Measure again when it is quiet."
    ]


def _drift(samples: tuple[float, ...]) -> float | None:
    """The change between the halves, if it is large and is a trend (Mann-Kendall, at 1%)."""
    if len(samples) < 6:
        return None
    half = len(samples) // 2
    change = statistics.median(samples[-half:]) / statistics.median(samples[:half]) - 1
    thinned = samples[:: max(1, len(samples) // 100)]
    n = len(thinned)
    score = sum((later > early) - (later < early) for early, later in combinations(thinned, 2))
    trend = abs(score) > 2.58 * (n * (n - 1) * (2 * n + 5) / 18) ** 0.5
    return change if trend and abs(change) > DRIFT else None
