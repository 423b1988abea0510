"""The plot of a sweep: time and peak memory against x."""

import io
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from sweep.analysis.units import Unit, memory_unit, time_unit
from sweep.results.collection import Results
from sweep.results.disk.files import write_atomically
from sweep.results.result import Result
from sweep.results.stats import Stats

_MARKERS = "os^Dv<>P"
# Past this ratio between curves, a linear axis would flatten all but the largest.
_LOG_FROM = 100


def import_matplotlib() -> Any:
    """The Figure class. Without pyplot, so that a notebook's back end is left alone."""
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    import matplotlib.backends.backend_agg  # noqa: F401
    from matplotlib.figure import Figure

    return Figure


def plot_curves(results: Results, path: Path) -> None:
    """Writes nothing if no point has figures."""
    measured = [result for result in results if result.status == "ok"]
    if not measured:
        return
    curves = results.curves()
    drawn = {name: curve for name, curve in curves.items() if any(r.status == "ok" for r in curve)}
    columns = 3 if max(map(len, drawn)) < 40 else 2
    rows = -(-len(drawn) // columns)
    figure = import_matplotlib()(figsize=(10, 4 + 0.22 * rows), dpi=130, layout="constrained")
    predicted = measured[0].source == "predicted"
    panels = figure.subplots(1, 1 if predicted else 2, squeeze=False)[0]
    if not predicted:
        _panel(panels[0], drawn, "time", "Time per step", time_unit)
    _panel(
        panels[-1],
        drawn,
        "memory",
        "Predicted peak memory" if predicted else "Peak memory",
        memory_unit,
    )
    for axes in panels:
        axes.set_xlabel(literal(x_label(measured)))
    labels = [literal(name + _gaps(curve)) for name, curve in drawn.items()]
    figure.legend(
        panels[0].containers, labels, loc="outside lower center", ncols=columns, frameon=False,
        fontsize="small",
    )  # fmt: skip
    key = "Predicted, not measured" if predicted else "Mean ± std; the band runs from min to max"
    figure.suptitle(literal(f"{_conditions(measured)}\n{key}"), fontsize="medium")
    image = io.BytesIO()
    figure.savefig(image, format="png")
    write_atomically(path, image.getvalue())


def _panel(
    axes: Any,
    curves: dict[str, list[Result]],
    quantity: str,
    title: str,
    choose_unit: Callable[[Iterable[float]], Unit],
) -> None:
    points = [
        [(r.curve.x_value, stats) for r in curve if r.curve and (stats := stats_of(r, quantity))]
        for curve in curves.values()
    ]
    means = [stats.mean for curve in points for _, stats in curve]
    if not means:
        axes.text(0.5, 0.5, f"{title} was not measured", ha="center", transform=axes.transAxes)
        axes.set_axis_off()
        return
    name, size = choose_unit([max(means)])
    for index, curve in enumerate(points):
        xs = [x for x, _ in curve]
        low, mean, high, std = (
            [float("nan") if (v := getattr(stats, key)) is None else v / size for _, stats in curve]
            for key in ("min", "mean", "max", "std")
        )
        colour, marker = f"C{index % 10}", _MARKERS[index % len(_MARKERS)]
        axes.errorbar(xs, mean, yerr=std, color=colour, marker=marker, markersize=4, capsize=3)
        axes.fill_between(xs, low, high, color=colour, alpha=0.15, linewidth=0)
    if max(means) > _LOG_FROM * min(means) > 0:
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
    ticks = sorted({x for curve in points for x, _ in curve})
    if len(ticks) <= 8:
        axes.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])
    axes.set_ylabel(f"{title} ({name})")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def stats_of(result: Result, quantity: str) -> Stats | None:
    """What to draw for "time" or "memory". A prediction is one value, with no spread."""
    if quantity == "time":
        return result.time_s
    predicted = result.predicted_peak_memory_bytes
    return Stats.of([predicted]) if predicted else result.peak_memory_bytes


def x_label(measured: list[Result]) -> str:
    x = measured[0].curve.x if measured[0].curve else ""
    units = " or ".join(dict.fromkeys(r.workload["unit"] for r in measured if "unit" in r.workload))
    return f"Input length ({units})".removesuffix(" ()") if x == "seq_len" else x


def _conditions(measured: list[Result]) -> str:
    def values(read: Callable[[Result], object]) -> str:
        return " / ".join(dict.fromkeys(str(read(result)) for result in measured))

    return (
        f"{values(lambda r: r.environment['device_name'])}, "
        f"{values(lambda r: r.environment['precision'])}, "
        f"task {values(lambda r: r.config['task']['name'])}, "
        f"batch {values(lambda r: r.config['batch_size'])}"
    )


def _gaps(curve: list[Result]) -> str:
    gaps = [f"{r.status} at {r.curve.x_value:g}" for r in curve if r.curve and r.status != "ok"]
    return f" ({', '.join(gaps[:2])}{', ...' * (len(gaps) > 2)})" if gaps else ""


def literal(text: str) -> str:
    """Matplotlib reads text between dollar signs as TeX, and hides a label that starts with _."""
    return " " * text.startswith("_") + text.replace("$", r"\$")
