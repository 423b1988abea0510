"""What a worker process does: it takes one request, answers it and exits."""

import contextlib
import faulthandler
import os
import signal
import sys
from pathlib import Path

from sweep.config.schema.point import Point
from sweep.errors import SweepError
from sweep.execution import processes
from sweep.execution.channel import Channel, Message
from sweep.execution.worker.point_run import PointRun, or_failure
from sweep.execution.worker.preflight import check_model, describe_hardware
from sweep.execution.worker.ranks import RankRun, run_ranks
from sweep.results.result import Result
from sweep.workloads.sources import snapshot


def get_ready() -> None:
    """Work that the fork server does once, so that no worker has to."""
    Point.model_rebuild()


def serve(channel: Channel, may_fork: bool) -> None:
    channel.send("hello", pid=os.getpid())
    request = channel.receive()
    # A "continue" may be left over from a worker that was killed while it waited for one.
    while request and request["kind"] == "continue":
        request = channel.receive()
    if request is None:
        return
    _log_to(request["log"])
    _volunteer_for_the_oom_killer()
    processes.pin(request["cpus"])
    snapshot.freeze(request.get("texts", {}))
    points = [Point.model_validate(point) for point in request["points"]]
    try:
        if request["source"] == "predicted":
            _predict(request["kind"], points, channel)
        elif request["kind"] == "describe":
            channel.send("answer", answer=[describe_hardware(point) for point in points])
        elif request["kind"] == "check":
            channel.send("answer", answer=check_model(points))
        else:
            channel.send("result", result=_measure(points[0], request, channel, may_fork).to_dict())
    except SweepError as error:
        channel.send("refused", reason=str(error))


def _predict(kind: str, points: list[Point], channel: Channel) -> None:
    from sweep.prediction.predict import predict, tracing_on
    from sweep.prediction.target import Target

    if kind == "measure":
        channel.send("result", result=or_failure(lambda: predict(points[0]), {}).to_dict())
    elif kind == "check":
        with tracing_on(points[0]):
            channel.send("answer", answer=check_model(points))
    else:
        found = [{"environment": Target.of(p.hardware).environment(), "cards": []} for p in points]
        channel.send("answer", answer=found)


def _measure(point: Point, request: Message, channel: Channel, may_fork: bool) -> Result:
    # A warm cache would hide most of the time that compiling takes.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = request["scratch"]
    if request["seat"]:
        return RankRun(point, **request["seat"]).run()
    if point.hardware.devices > 1:
        return run_ranks(point, request, may_fork)
    return PointRun(point, channel, (request["cards"] or [0])[0], Path(request["home"])).run()


def _log_to(path: str) -> None:
    with contextlib.suppress(OSError):  # A full disk is reported when the result is written.
        log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        os.dup2(log, 1)
        os.dup2(log, 2)
    faulthandler.enable(sys.stderr)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGQUIT, sys.stderr)  # asked for when it hangs


def _volunteer_for_the_oom_killer() -> None:
    """When the machine runs out, the kernel should take this process and no other."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
