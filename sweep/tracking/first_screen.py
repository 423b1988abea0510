"""The charts that MLflow opens on: their metrics, in units that people read, and their layout."""

import base64
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from sweep.results.quantities import Quantity, Unit, quantities
from sweep.results.result import Result
from sweep.tracking.entities import Metric
from sweep.tracking.naming import COMMIT_TAG, STARTED_TAG

AXIS_TAG = "sweep.axis"
"""Of a curve's run: the metric that holds its x, since a step is whole and has no name."""
VIEW_KEY = "sweep"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW_KEY}"

_PREFERRED_UNITS = ("ms", "MiB")
_MOST_AXES = 6
# What a window of 1366 by 768 has left below MLflow's banner and controls.
_CARD_HEIGHT = 290


def axis_name(result: Result) -> str:
    assert result.curve
    unit = result.workload.get("unit") if result.curve.x == "seq_len" else None
    return _safe(f"seq_len in {unit}" if unit else result.curve.x)


def charted_metrics(result: Result, step: int, axis: str) -> list[Metric]:
    """The figure that stands for the point, of each quantity that it has, and its x."""
    assert result.curve
    metrics = []
    for quantity in quantities():
        if (value := quantity.value(result)) is not None:
            measured, predicted, bound = _metric_names(quantity)
            name = measured if quantity.measured(result) else predicted
            name = bound if quantity.is_bound(result) and name == measured else name
            metrics.append((name, value / _unit(quantity)[1], step))
    return [*metrics, (axis, result.curve.x_value, step)] if metrics else []


def view_state(runs: Sequence[Any], search: Mapping[str, str]) -> str | None:
    """What MLflow's UI keeps of a shared view, for these curves' runs. None if it has no chart."""
    logged: dict[str, set[str]] = {}
    for run in runs:
        if axis := run.data.tags.get(AXIS_TAG):
            logged.setdefault(axis, set()).update(run.data.metrics)
    in_order = [
        name for kind in zip(*map(_metric_names, quantities()), strict=True) for name in kind
    ]
    sections, charts = [], []
    for axis, names in list(logged.items())[:_MOST_AXES]:
        if cards := [_card(name, axis) for name in in_order if name in names]:
            section = _section(f"Against {axis}", is_open=True)
            sections.append(section | {"columns": min(2, len(cards)), "cardHeight": _CARD_HEIGHT})
            charts += [card | {"metricSectionId": section["uuid"]} for card in cards]
    if not charts:
        return None
    # The UI adds a chart for each other metric, to the sections of these names.
    sections += [_section(name, is_open=False) for name in ("Model metrics", "System metrics")]
    shown = dict.fromkeys(chart["metricKey"] for chart in charts)
    state = {
        **search,
        "selectedColumns": [f"tags.`{tag}`" for tag in (STARTED_TAG, COMMIT_TAG)]
        + [f"metrics.`{name}`" for name in shown],
        "compareRunCharts": charts,
        "compareRunSections": sections,
        "isAccordionReordered": True,
        "runListHidden": True,  # It cuts names short, and the legends do not.
    }
    return f"deflate;{base64.b64encode(zlib.compress(json.dumps(state).encode())).decode()}"


def _card(metric: str, axis: str) -> dict[str, Any]:
    return {
        "uuid": f"sweep {metric} {axis}",
        "type": "LINE",
        "metricKey": metric,
        "xAxisKey": "metric",
        "selectedXAxisMetricKey": axis,
        "useGlobalXaxisKey": False,
        "scaleType": "linear",
        "xAxisScaleType": "linear",
        "lineSmoothness": 0,
        "displayPoints": True,
        "runsCountToCompare": 10,
        "isGenerated": False,
        "deleted": False,
    }


def _section(name: str, is_open: bool) -> dict[str, Any]:
    return {"uuid": f"sweep {name}", "name": name, "display": is_open, "isReordered": is_open}


def _metric_names(quantity: Quantity) -> tuple[str, str, str]:
    """For a measurement, a prediction and a lower bound, so that none is taken for another."""
    name = _safe(f"{quantity.field.rpartition('_')[0] or quantity.field}_{_unit(quantity)[0]}")
    return name, f"predicted_{name}", f"{name}_at_least"


def _unit(quantity: Quantity) -> Unit:
    """The same for every run, whatever its figures. Failing ours, the one that is stored."""
    return min(quantity.units, key=lambda unit: (unit[0] not in _PREFERRED_UNITS, unit[1] != 1))


def _safe(name: str) -> str:
    return re.sub(r"[^\w.\- ]|^\.", "_", name)[:200]
