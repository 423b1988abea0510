"""Lists the clips in a folder, or in a SpeechBrain CSV or JSON manifest."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from sweep.errors import SweepError
from sweep.user_files.text import read_text

_AUDIO_SUFFIXES = {".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".sph"}
_PATH_COLUMNS = ("wav", "audio", "file_path", "audio_filepath", "path", "file", "mix_wav")
_ROOT = re.compile(r"\$\{?data_(root|folder)\}?|\{data_(root|folder)\}", re.IGNORECASE)


@dataclass(frozen=True)
class Clip:
    path: Path
    start: int = 0
    stop: int | None = None
    """`start` and `stop` count samples of the file, as in SpeechBrain."""


@cache
def list_clips(path: str, root: str | None) -> list[Clip]:
    source = Path(path).expanduser()
    if source.is_dir():
        clips = [Clip(file) for file in source.rglob("*") if _is_audio(file)]
    elif source.suffix.lower() in _AUDIO_SUFFIXES:
        clips = [Clip(source)]
    else:
        text = read_text(source, "manifest")
        rows = _json_rows if text.lstrip().startswith(("{", "[")) else _csv_rows
        base = Path(root).expanduser() if root else source.parent
        clips = [_clip(row, base, f"{source}, {place}") for place, row in rows(text, source)]
    if not clips:
        raise SweepError(f"There is no audio in {source}. Point data.path at audio files.")
    # Sorted, so that a seed picks the same clips however the rows are ordered.
    return sorted(clips, key=lambda clip: (clip.path, clip.start, clip.stop or 0))


def _is_audio(file: Path) -> bool:
    # macOS leaves a hidden "._name.wav" beside each file that it copies.
    return file.suffix.lower() in _AUDIO_SUFFIXES and not file.name.startswith(".")


def _json_rows(text: str, source: Path) -> Iterator[tuple[str, Any]]:
    try:
        entries = json.loads(text)
    except json.JSONDecodeError as error:
        raise SweepError(
            f"{source}, line {error.lineno}: {error.msg}. Correct the JSON there."
        ) from None
    for key, row in entries.items() if isinstance(entries, dict) else enumerate(entries):
        yield f"entry {key}", row


def _csv_rows(text: str, source: Path) -> Iterator[tuple[str, Any]]:
    """The header is the first row that, under some separator, has a column of paths."""
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error:
            continue
        for index, (_, header) in enumerate(rows):
            if any(cell.lower() in _PATH_COLUMNS for cell in header):
                for line, cells in rows[index + 1 :]:
                    if any(cells) and cells != header:
                        yield f"line {line}", dict(zip(header, cells, strict=False))
                return
    raise SweepError(f"{source} has no column of audio paths. Name that column 'wav'.")


def _clip(row: Any, base: Path, where: str) -> Clip:
    cells = {str(k).strip().lower(): v for k, v in row.items()} if isinstance(row, dict) else {}
    value = next((cells[column] for column in _PATH_COLUMNS if cells.get(column)), None)
    if isinstance(value, dict):
        return _clip(value, base, where)
    if not isinstance(value, str):
        raise SweepError(f"{where}: there is no audio path. Give one under 'wav'.")
    path = Path(_ROOT.sub(lambda _: str(base.resolve()), value.strip())).expanduser()
    start, stop = (_sample(cells.get(key), f"{where}: {key}") for key in ("start", "stop"))
    # SpeechBrain reads a relative path from the working directory, and stop == start as "the end".
    in_place = path.exists() and not (base / path).exists()
    return Clip(path if in_place else base / path, start, None if stop in (0, start) else stop)


def _sample(value: Any, where: str) -> int:
    text = re.sub(r"[.,]0{1,2}$", "", str(value or 0))
    if not text.isdecimal():
        raise SweepError(f"{where} is '{value}'. Give a whole number of samples, in digits only.")
    return int(text)
