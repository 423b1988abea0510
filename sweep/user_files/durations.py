"""The durations in a manifest of SpeechBrain's, NeMo's or Lhotse's. No audio is opened."""

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweep.errors import SweepError
from sweep.user_files.entries import is_json, json_entries
from sweep.user_files.table import read_table
from sweep.user_files.text import open_text

_KEYS = ("duration", "length")
_LONGEST_S = 3600
# Among fewer, a clip may well be as long as the others together.
_FEWEST_TO_TOTAL = 5
# A spreadsheet may write 3,25. It may also write 1,250 for over a thousand, which is no clip's.
_DECIMAL_COMMA = re.compile(r"\d+,\d+")


@dataclass(frozen=True)
class Durations:
    seconds: list[float]
    key: str
    """Under which the manifest has them."""


def read_durations(source: Path) -> Durations:
    if source.is_dir() or source.suffix == ".gz":
        raise SweepError(
            f"{source} is no manifest that a plan can read. Give a CSV, JSON or JSON Lines file, "
            "not compressed, with a duration for each clip."
        )
    seconds, key = [], _KEYS[0]
    for place, entry in _entries(source):
        key, value = entry if isinstance(entry, tuple) else (key, None)
        if value in (None, ""):
            raise SweepError(f"{source}, {place}: there is no duration. {_ADD}")
        if not (found := _seconds(value)):
            raise SweepError(
                f"{source}, {place}: {key} is '{value}'. Give a number of seconds, above 0 and at "
                f"most {_LONGEST_S:,}: not samples, and not milliseconds."
            )
        seconds.append(found)
    if not seconds:
        raise SweepError(f"There are no clips in {source}. Check data.path.")
    *others, last = seconds
    if len(others) >= _FEWEST_TO_TOTAL and math.isclose(last, sum(others), rel_tol=1e-3):
        raise SweepError(
            f"{source}, {place}: {key} is the sum of all the others, so this looks like a total "
            "and no clip. Remove it. If it is a clip, move it up."
        )
    return Durations(seconds, key)


_ADD = "Give each clip's, in seconds, under 'duration'. A plan does not open the audio."


def _entries(source: Path) -> Iterator[tuple[str, Any]]:
    with open_text(source, "manifest") as file:
        if is_json(file):
            yield from json_entries(file.read(), source, _duration)
            return
        table = read_table(file, source, lambda header: not set(header).isdisjoint(_KEYS))
        if table is None:
            raise SweepError(f"{source} has no column of durations. {_ADD}")
        for line, cells in table.rows:
            yield f"line {line}", _duration(dict(zip(table.header, cells, strict=False)))


def _duration(entry: dict[str, Any]) -> Any:
    """Its key and its value, or else the entry as it is."""
    keys = {key.strip().lower(): key for key in entry if not isinstance(entry[key], dict | tuple)}
    return next(((keys[key], entry[keys[key]]) for key in _KEYS if key in keys), entry)


def _seconds(value: Any) -> float | None:
    text = str(value).strip()
    with contextlib.suppress(ValueError):
        seconds = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
        return seconds if 0 < seconds <= _LONGEST_S else None
    return None
