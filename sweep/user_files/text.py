"""A text file of the user's."""

import io
from pathlib import Path
from typing import TextIO

import chardet

from sweep.errors import SweepError

# With more candidates, a short Western file with one accent is taken for Chinese or Cyrillic.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252", "cp932"]


def open_text(path: Path, what: str) -> TextIO:
    """The file, whichever way an editor or a spreadsheet has saved it. `what` is for errors."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SweepError(
            f"Cannot read the {what} {path}: {error.strerror}. "
            "Check the path, which is relative to where the command was typed."
        ) from None
    # All of it, since the first accent may be in the last line.
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise SweepError(f"The {what} {path} is not a text file. Save it as UTF-8.")
    return io.TextIOWrapper(io.BytesIO(content), found["encoding"], errors="replace")


def read_text(path: Path, what: str) -> str:
    return open_text(path, what).read()
