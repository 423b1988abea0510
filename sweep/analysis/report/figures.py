"""Vector figures, one column wide. Curves differ in marker and in lightness, for greyscale."""

import io
import warnings
from typing import Any

from sweep.analysis.plots import import_matplotlib, literal
from sweep.analysis.report.series import MOST_CURVES_DRAWN, Chart, Series

COLOURS = ("#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")
_MARKERS = "os^Dv<>Pph*d"


def figure_files(chart: Chart) -> dict[str, bytes]:
    """The figure as "pdf" and as "svg"."""
    figure_class = import_matplotlib()
    from matplotlib import rc_context
    from matplotlib.lines import Line2D

    # Publishers refuse Type 3 fonts, which are matplotlib's default.
    with rc_context({"font.size": 8, "pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about glyphs that the font lacks
        figure = figure_class(figsize=(3.3, 2.3))
        axes = figure.subplots()
        drawn = [(n, s) for n, s in enumerate(chart.series[:MOST_CURVES_DRAWN]) if s.x or s.oom]
        keys = [_draw(axes, series, index) for index, series in drawn]
        labels = [literal(series.name) for _, series in drawn]
        if any(series.extrapolated for _, series in drawn):
            keys.append(Line2D([], [], color="grey", linestyle=":"))
            labels.append("extrapolated, with 95% band")
        if any(series.oom for _, series in drawn):
            keys.append(Line2D([], [], color="grey", marker="x", linestyle=""))
            labels.append("out of memory")
        # A wide band must not flatten what was measured.
        tops = [max([*s.high, *(s.extrapolated or {}).get("y", [])]) for _, s in drawn if s.x]
        axes.set(xlabel=literal(chart.x_label), ylabel=chart.y_label)
        axes.set_ylim(0, 1.12 * max(tops, default=1))
        axes.grid(alpha=0.25, linewidth=0.5)
        axes.spines[["top", "right"]].set_visible(False)
        columns = 2 if max(map(len, labels), default=0) < 28 else 1
        axes.legend(
            keys, labels, loc="upper center", bbox_to_anchor=(0.45, -0.2), ncols=columns,
            frameon=False, fontsize=7, columnspacing=1,
        )  # fmt: skip
        files = {}
        for kind in ("pdf", "svg"):
            figure.savefig(image := io.BytesIO(), format=kind, bbox_inches="tight")
            files[kind] = image.getvalue()
    return files


def _draw(axes: Any, series: Series, index: int) -> Any:
    colour = COLOURS[index % len(COLOURS)]
    pen = {"color": colour, "linewidth": 0.9}
    line = "--" if series.predicted else "-"
    mark = {"marker": _MARKERS[index], "markersize": 3.5, "markeredgewidth": 0.7}
    mark |= {"markerfacecolor": "white" if series.predicted else colour}
    ends = (series.low, series.high)
    spread = [[abs(end - y) for end, y in zip(side, series.y, strict=True)] for side in ends]
    axes.errorbar(
        series.x, series.y, yerr=spread if series.x else None,
        linestyle="" if series.fitted else line,
        zorder=3, **pen, **mark,
    )  # fmt: skip
    if series.fitted:
        axes.plot(series.fitted["x"], series.fitted["y"], linestyle=line, **pen)
    if beyond := series.extrapolated:
        axes.plot(beyond["x"], beyond["y"], linestyle=":", **pen)
        axes.fill_between(
            beyond["x"], beyond["low"], beyond["high"], color=colour, alpha=0.12, linewidth=0
        )
    if series.oom:  # It has no figure, so it sits above the axes, under its curve's own marker.
        top = {"transform": axes.get_xaxis_transform(), "linestyle": "", "clip_on": False}
        axes.plot(
            series.oom,
            [1.04 + 0.05 * (index % 3)] * len(series.oom),
            color=colour,
            marker="x",
            markersize=8,
            **top,
        )
        axes.plot(series.oom, [1.04 + 0.05 * (index % 3)] * len(series.oom), **top, **pen, **mark)
    return axes.plot([], [], linestyle=line, **pen, **mark)[0]
