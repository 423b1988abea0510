"""Collects what a report shows: curves from many paths, in sections that share their axes."""

from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from sweep.analysis.growth.words import Fits, fit_all
from sweep.analysis.plots import x_label
from sweep.analysis.report.older_csv import MEANS, RUNS, read_older
from sweep.errors import SweepError
from sweep.results.disk.reading import read_result, result_files
from sweep.results.explanation import Explanation
from sweep.results.result import Result

_BEYOND = 1.25


@dataclass(frozen=True)
class Section:
    x_label: str
    curves: dict[str, list[Result]]
    fits: Fits
    reach: float
    """The x up to which fits are drawn."""


@dataclass(frozen=True)
class Report:
    sections: list[Section]
    explanations: dict[str, Explanation]
    """That of each curve's last explained point, by the point's name."""

    @property
    def results(self) -> list[Result]:
        return [r for section in self.sections for curve in section.curves.values() for r in curve]


def gather(paths: list[Path], reach: float | None = None) -> Report:
    found: dict[tuple[object, ...], list[tuple[Result, Path]]] = {}
    seen = set()
    for result, file in (each for path in paths for each in _read(path)):
        if (place := result.curve) and (file.resolve(), place.x_value) not in seen:
            seen.add((file.resolve(), place.x_value))
            origin = place.id or result.environment.get("started") or file.resolve()
            found.setdefault((place.name, origin), []).append((result, file))
    if not found:
        raise SweepError("These results are not from a sweep. Give a sweep's folder.")

    names: set[str] = set()
    by_axis: dict[str, dict[str, list[Result]]] = {}
    explanations = {}
    for (given, _), members in found.items():
        name = next(
            n for n in (given if i == 1 else f"{given} [{i}]" for i in count(1)) if n not in names
        )
        names.add(name := str(name))
        members.sort(key=lambda member: member[0].curve.x_value if member[0].curve else 0)
        curve = [replace(r, curve=replace(r.curve, name=name)) for r, _ in members if r.curve]
        by_axis.setdefault(x_label(curve), {})[name] = curve
        explained = [
            (r.curve, f.with_name("layers.json")) for r, f in members if r.static_estimate_bytes
        ]
        if explained and explained[-1][1].exists():
            place, file = explained[-1]
            assert place
            explanations[f"{name} {place.x}={place.x_value}"] = Explanation.read(file)
    return Report(
        [_section(label, curves, reach) for label, curves in by_axis.items()], explanations
    )


def _section(label: str, curves: dict[str, list[Result]], reach: float | None) -> Section:
    places = [(r.curve.x_value, r.status) for curve in curves.values() for r in curve if r.curve]
    farthest = max(x * _BEYOND if status == "ok" else x for x, status in places)
    return Section(label, curves, fit_all(curves), reach or farthest)


def _read(path: Path) -> list[tuple[Result, Path]]:
    fix = f"Give a sweep's folder, a result.json, or {RUNS}."
    if not path.exists():
        raise SweepError(f"{path} does not exist. {fix}")
    if path.is_file():
        if path.suffix.lower() == ".json":
            return [(read_result(path), path)]
        origin = path.parent if path.name in (RUNS, MEANS) else path
        return [(result, origin) for result in read_older(path)]
    read = [(read_result(file), file) for file in result_files(path)]
    read.sort(
        key=lambda pair: (
            pair[0].environment.get("started", ""),
            (pair[0].curve and pair[0].curve.index) or 0,
        )
    )
    for folder in sorted({file.parent for name in (RUNS, MEANS) for file in path.rglob(name)}):
        # Those that a sweep of ours wrote beside its results say nothing new.
        if not (read and (folder.parent.parent / "points").is_dir()):
            read += [(result, folder) for result in read_older(folder)]
    if not read:
        raise SweepError(f"{path} holds no results. {fix}")
    return read
