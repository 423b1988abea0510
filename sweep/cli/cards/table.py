"""The table of a predicted sweep."""

from rich.table import Table

from sweep.analysis.units import (
    memory_unit,
    show,
    show_flops,
    show_memory,
    show_parameters,
    show_peak,
)
from sweep.cli.layout import PART_NAMES, place_cells, plain_table
from sweep.results.collection import Results
from sweep.results.result import Result


def prediction_table(results: Results, x: str) -> Table:
    unit = memory_unit(result.peak_bytes for result in results if result.peak_bytes)
    splits = [result.predicted_memory_parts_bytes or {} for result in results]
    # A part that is a thousandth of the peak decides nothing. result.json has them all.
    names = [
        name
        for name in max(splits, key=len, default={})
        if any(split.get(name, 0) * 1000 > sum(split.values()) for split in splits)
    ]
    has_reserved = any(result.predicted_peak_reserved_bytes for result in results)
    limits = [result.config.get("hardware", {}).get("memory_limit") for result in results]
    rows = [
        [
            *place_cells(result),
            result.status,
            show_parameters(result),
            show_peak(result, unit),
            *([show(result.predicted_peak_reserved_bytes, unit)] if has_reserved else []),
            *(show(split.get(name), unit) for name in names),
            show_flops(result.flops, bool(result.flops_missing)),
            *([_fits(result, limit)] if any(limits) else []),
        ]
        for result, split, limit in zip(results, splits, limits, strict=True)
    ]
    titles = [
        "predicted peak",
        *(["reserved"] if has_reserved else []),
        *(PART_NAMES.get(name, name) for name in names),
    ]
    titles = [f"{title}\n({unit[0]})" for title in titles]
    titles += ["FLOPs", "fits"] if any(limits) else ["FLOPs"]
    return plain_table(["curve"], [x, "status", "parameters\n(count)", *titles], rows)


def _fits(result: Result, limit: int | None) -> str:
    if not ((peak := result.peak_bytes) and limit):
        return ""
    if result.peak_is_lower_bound and peak <= limit:
        return "cannot tell"
    # Results of release 22836ce have no verdict of their own.
    verdict = result.predicted_fit or ("yes" if peak <= limit else "no")
    return f"{verdict}, {peak / limit:.0%} of {show_memory(limit)}"
