"""The entries of a manifest in JSON or JSON Lines, each with its place in the file."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from sweep.errors import SweepError

_NOT_SPACE = re.compile(r"\S")


def is_json(file: TextIO) -> bool:
    found = file.read(4096).lstrip().startswith(("{", "["))
    file.seek(0)
    return found


def json_entries(
    text: str, source: Path, shrunk: Callable[[dict[str, Any]], Any]
) -> Iterator[tuple[str, Any]]:
    """Of one document that holds every entry, or of a document for each.

    `shrunk` may turn an entry into bytes or a tuple as soon as it is read, to save memory.
    """
    decoder, line, start, end = json.JSONDecoder(object_hook=shrunk), 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            document, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise SweepError(
                f"{source}, line {line}: it nests too deeply to be a manifest."
            ) from None
        except json.JSONDecodeError as error:
            raise SweepError(
                f"{source}, line {error.lineno}: {error.msg}. Correct the JSON there."
            ) from None
        if not _NOT_SPACE.search(text, end):
            text = ""  # which frees it before the rows are made
        if isinstance(document, list):
            document = dict(enumerate(document))
        values = document.values() if isinstance(document, dict) else [document]
        if isinstance(document, dict) and all(
            isinstance(each, dict | tuple | bytes) for each in values
        ):
            for key, entry in document.items():
                document[key] = None  # so that it is freed once its row is made
                yield f"entry {key}", entry
        else:
            yield f"line {line}", document
