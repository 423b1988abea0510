"""Stops a worker that runs past its time, or is about to take all of the machine's memory."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable

import psutil

from sweep.execution import processes
from sweep.machine.memory import headroom
from sweep.results.result import Result

_GIB = 2**30
# No process fills memory faster than this, so a look each second is enough until the end is near.
_FASTEST_BYTES_PER_S = 10 * _GIB
# With less than this to spare at its start, a point that is stopped has shown nothing about itself.
_LEAST_ROOM = _GIB // 4
# Freeing a very large worker takes seconds.
_SERVER_PATIENCE_S = 30


class Watchdog(threading.Thread):
    """Call `close` when the worker has ended. `verdict` says why, if it was stopped from here."""

    def __init__(
        self,
        pid: int,
        server: int,
        timeout_s: float | None,
        called_off: Callable[[], bool] | None,
        each_look: Callable[[], None],
        watches_memory: bool,
    ) -> None:
        super().__init__(daemon=True)
        self.verdict: Result | None = None
        self._pid = pid
        self._server = server
        self._each_look = each_look
        self._watches_memory = watches_memory
        self._timeout_s = timeout_s
        self._called_off = called_off
        self._ended = threading.Event()
        self._deadline = time.monotonic() + (timeout_s or float("inf"))
        self._room_at_start = headroom()
        self.start()

    def close(self) -> None:
        self._ended.set()
        self.join()

    def run(self) -> None:
        room = self._room_at_start
        while not self._ended.wait(self._pause_s(room)):
            room = headroom()
            processes.wake(self._server)  # Stopped, it could never report the worker's end.
            self._each_look()
            if time.monotonic() >= self._deadline:
                self._ask_for_stack()
                self.verdict = Result(
                    status="timeout",
                    cause="timeout",
                    reason=f"It ran past timeout={self._timeout_s:g} s. Raise that, or see in "
                    "the log where it was.",
                )
            elif room < 0 and self._watches_memory:
                self.verdict = self._out_of_room(taken=self._room_at_start - room)
            elif self._called_off and self._called_off():
                self.verdict = Result(
                    status="error", cause="other_rank", reason="Another rank failed."
                )
            if self.verdict:
                processes.kill_group(self._pid)
                if not self._ended.wait(_SERVER_PATIENCE_S):
                    processes.kill_descendants(self._server)
                    processes.kill_group(self._server)
                return

    def _pause_s(self, room: int) -> float:
        return max(0.01, min(1.0, room / _FASTEST_BYTES_PER_S, self._deadline - time.monotonic()))

    def _ask_for_stack(self) -> None:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self._pid, signal.SIGQUIT)
            self._ended.wait(0.2)

    def _out_of_room(self, taken: int) -> Result | None:
        try:
            worker = psutil.Process(self._pid)
            held = sum(each.memory_info().rss for each in (worker, *worker.children(True)))
        except psutil.Error:
            return None
        if held < taken / 2 or self._room_at_start < _LEAST_ROOM:
            return Result(
                status="error",
                cause="other_processes",
                reason="The machine ran out of memory, most of it taken by other processes. "
                "Measure it again with resume=true.",
            )
        return Result(
            status="oom",
            cause="machine_full",
            reason=f"Stopped at {held / _GIB:.1f} GiB of resident memory, as the machine was "
            "about to run out.",
        )
