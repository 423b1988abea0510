"""Many results: as curves and as rows."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweep.results.result import Result, flatten

if TYPE_CHECKING:
    import pandas


class Results(list[Result]):
    """A list of results. `path` is the folder that holds them, if one does."""

    def __init__(self, results: Iterable[Result] = (), path: Path | None = None) -> None:
        super().__init__(results)
        self.path = path

    def curves(self) -> dict[str, list[Result]]:
        """The results of each curve, by name, in order of x."""
        named: dict[str, list[Result]] = {}
        for result in self:
            if result.curve:
                named.setdefault(result.curve.name, []).append(result)
        curves: dict[str, list[Result]] = {}
        for name, members in named.items():
            # Sweeps from several machines, loaded together, may use one name.
            mixed = len({r.environment.get("device_name") for r in members} - {None}) > 1
            for result in sorted(members, key=lambda r: r.curve.x_value if r.curve else 0):
                chip = result.environment.get("device_name", "unknown hardware")
                curves.setdefault(f"{name} on {chip}" if mixed else name, []).append(result)
        return curves

    def along_length(self) -> dict[str, list[Result]]:
        """The measured results as curves along `seq_len`, whatever their x is."""
        curves: dict[str, list[Result]] = {}
        for result in sorted(self, key=lambda result: result.config.get("seq_len") or 0):
            place = result.curve
            if place and result.config.get("seq_len") and result.source == "measured":
                name = place.name
                if place.x != "seq_len":
                    name = f"{place.name_without('seq_len')} {place.x}={place.x_value}"
                curves.setdefault(name, []).append(result)
        return curves

    def rows(self) -> list[dict[str, Any]]:
        """One flat dict for each result, with the columns of results.csv."""
        return [_row(result) for result in self]

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.rows())


def _row(result: Result) -> dict[str, Any]:
    config = flatten(result.config)
    row = {
        "curve": result.curve.name if result.curve else None,
        "x": result.curve.x if result.curve else None,
        "seq_len": config.pop("seq_len", None),
        "unit": result.workload.get("unit"),
        "batch_size": config.pop("batch_size", None),
        "status": result.status,
        "source": result.source,
        "device": result.environment.get("device"),
        "device_name": result.environment.get("device_name"),
        "precision": result.environment.get("precision"),
        "threads": result.environment.get("threads"),
        **result.metrics(),
        "memory_method": result.memory_method,
        "reason": result.reason,
        "warnings": " ".join(result.warnings) or None,
    }
    settings = {key: value for key, value in config.items() if key not in row}
    return row | {k: json.dumps(v) if isinstance(v, list) else v for k, v in settings.items()}
