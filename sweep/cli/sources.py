"""Where `compare`, `report` and `history` take results from: folders, or runs in MLflow."""

import os
import re

from sweep.cli.arguments import store_of
from sweep.results.collection import Results
from sweep.results.disk.reading import load
from sweep.tracking.selection import names_runs

_OVERRIDE = re.compile(r"=|^~[\w.]+$")
HELP = """\
runs in MLflow, at tracking.uri=URI or in output_dir:
  RUN_ID    runs:experiment=NAME    runs:name=NAME    runs:tag.KEY=VALUE    runs:commit=HASH
  Join them with commas, as in 'runs:name=night*,tag.gpu=a100'.
"""


def split_sources(given: list[str]) -> tuple[list[str], list[str]]:
    """The folders, files and runs, and then the overrides."""
    sources = [t for t in given if not _OVERRIDE.search(t) or names_runs(t) or os.path.exists(t)]
    return sources, [text for text in given if text not in sources]


def is_in_mlflow(source: str) -> bool:
    return names_runs(source) and not os.path.exists(source)


def read_source(source: str, overrides: list[str], config_dir: str | None) -> Results:
    """`overrides` say where the store is. Runs give every sweep that matches, oldest first."""
    if not is_in_mlflow(source):
        return load(source)
    from sweep.tracking.reading import results_of_runs

    return results_of_runs(store_of(overrides, config_dir), source)
