"""Reads a text file of the user's."""

import codecs
from pathlib import Path

from sweep.errors import SweepError


def read_text(path: Path, what: str) -> str:
    """A file's text, whichever way an editor or a spreadsheet has saved it."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SweepError(
            f"Cannot read the {what} {path}: {error.strerror}. "
            "Check the path, which is relative to where the command was typed."
        ) from None
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
