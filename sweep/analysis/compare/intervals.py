"""The centre of some logarithms, how well it is known, and the ratio of two such centres."""

import math
import statistics
from dataclasses import dataclass

from scipy.special import stdtrit

# One process in which a neighbour took the core would otherwise hide a plain difference.
TRIMMED_SHARE = 0.2


@dataclass(frozen=True)
class Ratio:
    """B over A. One sample on a side gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Estimate:
    centre: float
    variance: float
    """Of the centre. It means nothing with no degrees of freedom."""
    degrees: int


def of_mean(values: list[float]) -> Estimate:
    n = len(values)
    return Estimate(statistics.fmean(values), _squares(values) / (n * max(1, n - 1)), n - 1)


def of_median(values: list[float]) -> Estimate:
    mean = of_mean(values)
    # A median scatters more than a mean does, by this much if the noise is normal.
    return Estimate(statistics.median(values), mean.variance * math.pi / 2, mean.degrees)


def of_rounds(points: list[list[float]]) -> Estimate:
    """The mean of the points' trimmed means, with Yuen's variance. Each has a value a round."""
    rounds = len(points[0])
    cut = int(TRIMMED_SHARE * rounds)
    kept = rounds - 2 * cut
    centres, clipped = [], []
    for values in points:
        middle = sorted(values)[cut : rounds - cut]
        centres.append(statistics.fmean(middle))
        clipped.append([min(max(value, middle[0]), middle[-1]) for value in values])
    # Points that ran in one round share its weather, so the round is the unit.
    by_round = [statistics.fmean(each) for each in zip(*clipped, strict=True)]
    return Estimate(statistics.fmean(centres), _squares(by_round) / (kept * (kept - 1)), kept - 1)


def ratio(pairs: list[tuple[Estimate, Estimate]]) -> Ratio | None:
    """The geometric mean of B over A, with Welch's interval, for independent estimates."""
    if not pairs:
        return None
    middle = statistics.fmean(b.centre - a.centre for a, b in pairs)
    sides = [side for pair in pairs for side in pair]
    if not all(side.degrees for side in sides):
        return Ratio(math.exp(middle))
    half = 0.0
    if total := sum(side.variance for side in sides):
        degrees = 1 / sum((side.variance / total) ** 2 / side.degrees for side in sides)
        half = stdtrit(degrees, 0.975) * math.sqrt(total) / len(pairs)
    return Ratio(*(math.exp(middle + offset) for offset in (0, -half, half)))


def _squares(values: list[float]) -> float:
    mean = statistics.fmean(values)
    return math.fsum((value - mean) ** 2 for value in values)
