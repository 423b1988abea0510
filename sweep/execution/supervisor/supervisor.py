"""The parent's side of the fork server: hands out work, and tells how a worker ended."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sweep.config.schema.point import Hardware, Point
from sweep.errors import SweepError
from sweep.execution import exits, processes
from sweep.execution.channel import Channel, Message
from sweep.execution.supervisor.watchdog import Watchdog
from sweep.machine.memory import oom_kills
from sweep.results.result import Result, Source


@dataclass(frozen=True)
class Order:
    """One point to measure, and where."""

    point: Point
    home: Path
    texts: dict[str, str]
    """The recipes and source files, as they were when the sweep began."""
    cpus: list[int] = field(default_factory=list)
    cards: list[int] = field(default_factory=list)
    seat: dict[str, Any] | None = None
    """Its place among ranks that torchrun has started."""
    called_off: Callable[[], bool] | None = None


class Supervisor:
    """Starts the server at once, so that its imports overlap with the caller's."""

    def __init__(
        self, points: list[Point], source: Source = "measured", cpus: list[int] | None = None
    ) -> None:
        """The server does its imports on `cpus`. `source` says whether to measure or predict."""
        self._source = source
        self._preload = _slow_imports(points)
        if source == "predicted":
            self._preload += ["torch._dynamo", "sweep.prediction.predict"]
        self._temporary = Path(tempfile.mkdtemp(prefix="sweep-"))
        self._described: dict[Hardware, dict[str, Any]] = {}
        self._worker: int | None = None
        self._cpus = processes.affinity()
        processes.pin(cpus or [])
        try:
            self._start()
        finally:
            processes.pin(self._cpus)

    def _start(self) -> None:
        with (self._temporary / "server.log").open("wb") as log:
            self._process = subprocess.Popen(
                processes.python_command(
                    "sweep.execution.worker.fork_server", "server", *self._preload
                ),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Ctrl-C reaches only us, and we stop the whole group.
            )
        assert self._process.stdout and self._process.stdin
        self._channel = Channel(self._process.stdout, self._process.stdin)

    def _stop(self) -> None:
        if self._worker:
            processes.kill_group(self._worker)
        if self._process.poll() is None:
            processes.kill_group(self._process.pid)
        with contextlib.suppress(BrokenPipeError):
            self._channel.writer.close()
        self._channel.reader.close()
        self._process.wait()

    def close(self) -> None:
        self._stop()
        shutil.rmtree(self._temporary, ignore_errors=True)

    def describe(self, points: list[Point]) -> list[dict[str, Any]]:
        """For each point, the `environment` and the `cards` that it has here. Or SweepError."""
        new = {point.hardware: point for point in points if point.hardware not in self._described}
        if new:
            answer = self._answer("describe", list(new.values()))
            if answer is None:
                raise SweepError("Looking for the hardware crashed. Run `sweep doctor`.")
            self._described |= dict(zip(new, answer, strict=True))
        return [self._described[point.hardware] for point in points]

    def check(self, points: list[Point], texts: dict[str, str]) -> dict[str, Any] | None:
        """The `plan`, `texts` and `digest` of one model, or SweepError.

        None if the model crashes, hangs or runs out of memory: its points will say so.
        """
        return self._answer("check", points, texts=texts)

    def _answer(self, kind: str, points: list[Point], **request: Any) -> Any:
        answer = None
        for message in self._ask(kind, points, log=str(self._temporary / "check.log"), **request):
            if message["kind"] == "refused":
                answer = SweepError(message["reason"])
            elif message["kind"] == "answer":
                answer = message["answer"]
        if isinstance(answer, SweepError):
            raise answer
        return answer

    def measure(self, order: Order, progress: Callable[[str, int, int | None], None]) -> Result:
        kills, scratch = oom_kills(), self._temporary / "scratch"
        result, finished = Result(status="error"), False
        for message in self._ask(
            "measure",
            [order.point],
            order.called_off,
            log=str(order.home / "worker.log"),
            home=str(order.home),
            scratch=str(scratch),
            texts=order.texts,
            cpus=order.cpus or self._cpus,
            cards=order.cards,
            seat=order.seat,
        ):
            if message["kind"] == "progress":
                progress(message["stage"], message["number"], message["total"])
                self._send("continue")
            elif "result" in message:
                result, finished = Result.from_dict(message["result"]), message["kind"] == "result"
        shutil.rmtree(scratch, ignore_errors=True)
        if finished:
            return result
        if exits.is_slurms_doing(message["code"]):
            raise KeyboardInterrupt
        end = message["verdict"] or exits.cause_of_death(message["code"], oom_kills() > kills)
        return replace(result, status=end.status, reason=end.reason)

    def _ask(
        self,
        kind: str,
        points: list[Point],
        called_off: Callable[[], bool] | None = None,
        **request: Any,
    ) -> Iterator[Message]:
        """A new worker's messages, the last of which is its exit."""
        self._worker = self._new_worker()
        timeout = None if kind == "describe" else points[0].timeout
        watchdog = Watchdog(self._worker, timeout, called_off)
        try:
            self._send(
                kind,
                points=[p.plain() for p in points],
                **{"cpus": self._cpus, "source": self._source} | request,
            )
            while (message := self._channel.receive()) and message["kind"] != "exit":
                yield message
        finally:
            watchdog.close()
        code = message["code"] if message else self._process.wait()
        processes.kill_group(self._worker)
        self._worker = None
        yield {"kind": "exit", "code": code, "verdict": watchdog.verdict}

    def _new_worker(self) -> int:
        if self._process.poll() is not None:
            self._stop()
            self._start()
        self._send("start")
        message = self._channel.receive()
        if message and message["kind"] == "hello":
            return message["pid"]
        if exits.is_slurms_doing(message["code"] if message else self._process.wait()):
            raise KeyboardInterrupt
        said = (self._temporary / "server.log").read_text(errors="replace").strip()
        cause = said.splitlines()[-1] if said else "it was killed"
        raise SweepError(f"The worker process did not start: {cause}. Run `sweep doctor`.")

    def _send(self, kind: str, **content: Any) -> None:
        with contextlib.suppress(BrokenPipeError):  # The next read finds that it has gone.
            self._channel.send(kind, **content)


def _slow_imports(points: list[Point]) -> list[str]:
    """What these points will import, for the server to do once."""
    names = {f"sweep.workloads.loaders.{point.model.loader}" for point in points}
    for point in points:
        task = point.task
        if task.has_backward or task.checkpointing or point.hardware.compile:
            names.add("torch._dynamo")  # Optimisers and checkpointing import it too.
        if point.explain:
            names.add("sweep.profiling.layers")
        if task.privacy != "none" or getattr(point.model, "layer", "").startswith("dp"):
            names.add("opacus")
    return sorted(names)
