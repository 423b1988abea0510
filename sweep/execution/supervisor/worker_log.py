"""A point's worker.log: the start and the end of what its worker prints, with secrets masked."""

import contextlib
import os
from pathlib import Path

from sweep.results.redact import redact

_HEAD_BYTES, _TAIL_BYTES = 2**18, 3 * 2**18


class WorkerLog:
    """The worker writes to `raw`, where no one else can read, and `publish` copies from there."""

    def __init__(self, raw: Path, published: Path) -> None:
        self._raw = raw
        self._published = published
        self._offset = 0
        self._head = self._tail = b""
        self._is_cut = False
        raw.write_bytes(b"")
        with contextlib.suppress(OSError):  # An earlier round's, or an earlier attempt's.
            self._add(published.read_bytes())

    def publish(self) -> None:
        with contextlib.suppress(OSError):  # A full disk is reported when the result is written.
            if (size := self._raw.stat().st_size) > self._offset:
                self._read(size)
                self._published.write_text(redact(self._text()), encoding="utf-8")

    def _read(self, size: int) -> None:
        with self._raw.open("rb") as file:
            file.seek(self._offset)
            self._add(file.read(min(_HEAD_BYTES + 1, size - self._offset)))
            if size - file.tell() > _TAIL_BYTES:
                file.seek(size - _TAIL_BYTES - 1)
            self._add(file.read(size - file.tell()))
        self._offset = size
        if size > 8 * _TAIL_BYTES:
            os.truncate(self._raw, 0)
            self._offset = 0

    def _add(self, printed: bytes) -> None:
        room = _HEAD_BYTES - len(self._head)
        self._head += printed[:room]
        whole = self._tail + printed[room:]
        self._tail, self._is_cut = whole[-_TAIL_BYTES:], self._is_cut or len(whole) > _TAIL_BYTES

    def _text(self) -> str:
        head, tail = self._head, self._tail
        if self._is_cut:  # At the ends of lines, since half of a secret would not be masked.
            head = head.rpartition(b"\n")[0] + b"\n[The middle of this log is left out.]\n"
            tail = tail.partition(b"\n")[2]
        return (head + tail).decode(errors="backslashreplace")
