"""Prints where sweep is, and then a line for each name that a user's program can depend on.

Run it where use.py has run. A line holds all that must not change, such as an argument's default.
"""

import csv
import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from use import command

import sweep
import sweep.models

# What a choice needs before it composes.
REQUIRED = {
    "model=speechbrain": ["model.recipe=a.yaml"],
    "model=torch": ["model._target_=a.B"],
    "model=hf": ["model.name=a/b"],
    "model=keras": ["model.path=a.keras"],
    "model=layer": ["model.layer=linear"],
    "data=audio": ["data.path=a"],
}


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}" if path else key)
    else:
        yield path, value


def arguments(name: str, function: Any) -> Iterator[str]:
    yield f"function {name}"
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"argument {place} of {name} is {each.name}"
        yield f"argument {each.name} of {name}"
        if each.default is not each.empty and not callable(each.default):
            yield f"default of {each.name} in {name} is {each.default!r}"


def members(name: str, kind: type, takes_arguments: bool = True) -> Iterator[str]:
    if takes_arguments and "__init__" in vars(kind):
        yield from arguments(name, kind.__init__)
    if dataclasses.is_dataclass(kind):
        yield from (f"attribute {name}.{field.name}" for field in dataclasses.fields(kind))
    for attribute, value in inspect.getmembers(kind):
        home = getattr(getattr(value, "fget", value), "__module__", None) or ""
        if home.startswith("sweep") and not attribute.startswith("_"):
            yield f"attribute {name}.{attribute}"
            if callable(value):
                yield from arguments(f"{name}.{attribute}", value)


def python_names() -> Iterator[str]:
    public = {f"sweep.{name}": getattr(sweep, name) for name in sweep.__all__}
    for found in pkgutil.iter_modules(sweep.models.__path__, "sweep.models."):
        for name, value in vars(importlib.import_module(found.name)).items():
            if getattr(value, "__module__", "") == found.name and not name.startswith("_"):
                public[f"{found.name}.{name}"] = value
    for name, value in public.items():
        yield f"name {name}"
        yield from members(name, value) if inspect.isclass(value) else arguments(name, value)


def returned_objects() -> Iterator[str]:
    """Users read these, and neither import nor build them."""
    curve = sweep.load("outputs").curves()["brq_tiny"]
    explanation = sweep.explain(torch.nn.Linear(4, 4), torch.ones(4))
    flat = [dataclasses.replace(r, peak_memory_bytes=sweep.Stats.of([1])) for r in curve]
    fit, (comparison,) = sweep.fit(flat, "memory"), sweep.compare(curve, curve)
    objects = {
        "explain()": explanation,
        "explain().rows()[0]": explanation.rows()[0],
        "fit()": fit,
        "fit().terms[name]": fit.terms["constant"],
        "compare()[0]": comparison,
        "compare()[0].time": comparison.time,
        "compare()[0].points[0]": comparison.points[0],
        "Result.curve": curve[0].curve,
        "Result.parameters": curve[0].parameters,
        "LineProfiler.lines()[0]": sweep.LineProfiler(leaves).lines()[0],
    }
    for name, value in objects.items():
        yield from members(name, type(value), takes_arguments=False)


def flags() -> Iterator[str]:
    names = re.findall(r"^  sweep ([a-z]+) {2,}", command("--help").stdout, re.MULTILINE)
    for words in [[], *([name] for name in names)]:
        title = " ".join(["sweep", *words])
        options = command(*words, "--help").stdout.partition("\noptions:\n")[2].partition("\n\n")[0]
        yield f"command {title}"
        for spelt in re.findall(r"^  (-.*?)(?:  |$)", options, re.MULTILINE):
            yield from (f"flag {flag} of {title}" for flag in re.findall(r"(?<!\S)-[\w-]+", spelt))


def config_keys() -> Iterator[str]:
    for line in command("list").stdout.splitlines():
        if not line.startswith(" "):
            group = line
            continue
        choice = group + line.split()[0]
        yield f"choice {choice}"
        if group == "hydra/launcher=":
            continue
        try:
            points = sweep.run([choice, *REQUIRED.get(choice, []), "dry_run=true"])
        except sweep.SweepError:  # A choice that is newer than REQUIRED, or one that is broken.
            continue
        yield f"choice {choice} composes"
        if group != "experiment=":  # A preset may be corrected. What it names may not change.
            yield from (f"{choice} gives {k}={v!r}" for k, v in leaves(points[0].config))


def stored_names() -> Iterator[str]:
    for file in Path().rglob("*.*"):
        if file.is_dir() or file.parts[0] == "__pycache__" or file.name.startswith("."):
            continue
        if file.name != "worker.log" and ".leases" not in file.parts:
            yield f"file {file.name}"
        if file.suffix == ".csv":
            header = next(csv.reader(file.read_text().splitlines()))
            yield from (f"column {column!r} of {file.name}" for column in header)
            if file.name.startswith(("memory_", "steps")):  # which scripts read by position
                yield f"header of {file.name} is {header}"
        elif file.name in ("result.json", "layers.json", "steps.model.json"):
            fields = leaves(json.loads(file.read_text()))
            yield from (f"field {key} of {file.name}" for key, _ in fields if "rest_" not in key)
    for result in sweep.load("outputs"):
        yield from (f"metric {name}" for name in result.metrics())
    with closing(sqlite3.connect("outputs/mlflow.db")) as store:
        for table in ("metrics", "params", "tags"):
            for (key,) in store.execute(f"select distinct key from {table}"):
                # Only a noisy point has this one.
                if key != "sweep.warnings":
                    yield f"MLflow's {table} have {key}"
    (folder,) = Path("outputs").glob("*_rounds")
    shown = json.loads(command("compare", folder, folder, "--json", "--fail-above", "5%").stdout)
    yield from (f"field {key} of compare --json" for key in [*shown, *shown["comparisons"][0]])


if __name__ == "__main__":
    print(sweep.__file__)
    for source in (python_names, returned_objects, flags, config_keys, stored_names):
        print(*sorted(set(source())), sep="\n")
