"""All that a comparison or a history can show: each quantity, FLOPs, and a predicted time."""

from collections.abc import Iterable

from sweep.results.quantities import MEMORY, TIME, Quantity, further_quantities, quantities
from sweep.results.result import Result

# Neither has samples, so each is read as a prediction is: one value, with no spread.
FLOPS = Quantity(
    "flops",
    "flops",
    "FLOPs",
    (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3), ("count", 1)),
    centre="max",
    predicted_field="flops",
    bound_field="flops_missing",
)
PREDICTED_TIME = Quantity(
    "predicted_time",
    "predicted_time_s",
    "Predicted time",
    TIME.units,
    predicted_field="predicted_time_s",
)


def figures() -> dict[str, Quantity]:
    return {each.name: each for each in (*quantities(), FLOPS, PREDICTED_TIME)}


def has(result: Result, quantity: Quantity) -> bool:
    """A predicted time is never taken for a measured one."""
    if quantity.field.endswith("_s") and quantity is not PREDICTED_TIME:
        return quantity.measured(result) is not None
    return quantity.stats(result) is not None


def figures_of(results: Iterable[Result]) -> list[Quantity]:
    """Those that some of the results have, and that views show."""
    results = list(results)
    every = (TIME, MEMORY, *further_quantities(results), FLOPS, PREDICTED_TIME)
    return [each for each in every if any(has(result, each) for result in results)]


def value(result: Result, quantity: Quantity) -> float | None:
    """None for a lower bound too."""
    is_whole = has(result, quantity) and not quantity.is_bound(result)
    return quantity.value(result) if is_whole else None


def values(result: Result) -> dict[str, float]:
    each = ((name, value(result, quantity)) for name, quantity in figures().items())
    return {name: found for name, found in each if found is not None}


def heading(quantity: Quantity) -> str:
    return {FLOPS: "FLOPs", PREDICTED_TIME: "predicted time"}.get(quantity, quantity.name)
