"""Results as a prompt or a notebook shows them."""

from __future__ import annotations

import html
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sweep.errors import printable
from sweep.results.redact import redact

if TYPE_CHECKING:
    from sweep.results.quantities import Quantity
    from sweep.results.result import Result

_MOST_LISTED = 20
_LONGEST_REASON = 80


@dataclass(frozen=True)
class Picture:
    """A notebook shows it."""

    png: bytes

    def __repr__(self) -> str:
        return "<A plot. A notebook shows it, and plot('curves.png') saves it>"

    def _repr_png_(self) -> bytes:
        return self.png


def as_text(result: Result) -> str:
    parts = [f"{name} {figure}" for name, figure in _figures(result).items()]
    if result.status != "ok":
        reason = _plain(result.reason or "")
        cut = f"{reason[:_LONGEST_REASON]}..." if reason[_LONGEST_REASON:] else reason
        parts.insert(0, f"{result.status} ({cut})" if cut else result.status)
    if result.scope and result.scope.left_out:
        parts.append(f"without {', '.join(result.scope.left_out)}")
    if result.scope and result.scope.stand_ins:
        parts.append("with stand-ins")
    if count := len(result.warnings):
        parts.append("1 warning" if count == 1 else f"{count} warnings")
    title = " ".join(filter(None, ["Result", _name(result)]))
    return _plain(f"<{title}: {', '.join(parts) or result.status}>")


def as_html(result: Result) -> str:
    rows = {"point": _name(result), "status": result.status, **_figures(result)}
    rows["parameters"] = f"{result.parameters.total:,}" if result.parameters else ""
    rows["timed samples"] = str(result.time_s.n) if result.time_s else ""
    body = (_row([name], "th") + _row([cell], "td") for name, cell in rows.items() if cell)
    return _table(list(body)) + _remarks([result])


def list_as_text(results: Sequence[Result]) -> str:
    lines = [as_text(result) for result in results[:_MOST_LISTED]]
    lines += [f"... and {left:,} more"] if (left := len(results) - len(lines)) else []
    return "[" + ",\n ".join(lines) + "]"


def list_as_html(results: Sequence[Result]) -> str:
    shown = results[:_MOST_LISTED]
    rows = [{"point": _name(r), "status": r.status, **_figures(r)} for r in shown]
    titles = list(dict.fromkeys(name for row in rows for name in row))
    body = [_row([row.get(title, "") for title in titles], "td") for row in rows]
    left = len(results) - len(shown)
    more = f"<p>And {left:,} more. to_pandas() has them all.</p>" if left else ""
    return _table([_row(titles, "th"), *body]) + more + _remarks(shown)


def _figures(result: Result) -> dict[str, str]:
    found = {}
    # By name: the table of quantities is built on `Result`, which shows itself through this module.
    table = importlib.import_module("sweep.results.quantities")
    for quantity in (table.TIME, table.MEMORY, *table.further_quantities([result])):
        if (value := quantity.value(result)) is not None:
            name = "peak" if quantity is table.MEMORY else quantity.name
            name = name if quantity.measured(result) else f"predicted {name}"
            found[name] = ("≥" if quantity.is_bound(result) else "") + _shown(value, quantity)
    return found


def _shown(value: float, quantity: Quantity) -> str:
    name, size = next((unit for unit in quantity.units if value >= unit[1]), quantity.units[-1])
    scaled = value / size
    return f"{scaled:,.0f} {name}" if scaled >= 99.95 else f"{scaled:#.3g} {name}"


def _name(result: Result) -> str:
    place = result.curve
    return f"{place.name} {place.x}={place.x_value}" if place else ""


def _remarks(results: Sequence[Result]) -> str:
    """Each once, with the curves that it is about unless that is all of them."""
    about: dict[str, dict[str, None]] = {}
    for result in results:
        curve = result.curve.name if result.curve else ""
        chip = result.environment.get("device_name")
        verb = "Predicted, not measured, for" if result.source == "predicted" else "Measured on"
        median = " Times are medians." if result.time_s else ""
        lines = [f"{verb} {chip}.{median}" if chip and result.status == "ok" else ""]
        lines += [str(result.scope or ""), result.reason or ""]
        for line in filter(None, [*lines, *(f"Warning: {each}" for each in result.warnings)]):
            about.setdefault(line, {})[curve] = None
    every = {curve for curves in about.values() for curve in curves}
    return "".join(
        f"<p>{_escaped(line if set(curves) == every else ', '.join(curves) + ': ' + line)}</p>"
        for line, curves in about.items()
    )


def _table(rows: list[str]) -> str:
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _row(cells: list[str], tag: str) -> str:
    return "".join(f"<{tag}>{_escaped(cell)}</{tag}>" for cell in cells)


def _escaped(text: str) -> str:
    return html.escape(_plain(text))


def _plain(text: str) -> str:
    return printable(redact(text)).replace("\n", " ")
