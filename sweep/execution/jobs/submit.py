"""The coordinator's side of a Hydra launcher: writes the jobs, and follows their journals.

Jobs and coordinator share nothing but the sweep's folder, so a node needs no network of ours.
"""

import json
import shutil
import signal
import subprocess
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweep.errors import SweepError
from sweep.execution import processes
from sweep.execution.jobs.job import Job
from sweep.execution.jobs.parcel import Journal, Parcel
from sweep.execution.listener import Listener
from sweep.results.disk.reading import read_result
from sweep.results.redact import redact

_POLL_S = 0.5


def launch(job: Job, launcher: dict[str, Any], sweep: Path, listener: Listener) -> None:
    shared = job.points[0]
    # Rounds set curves against each other, which takes one device for all of them.
    jobs = (
        [job] if shared.rounds > 1 else [job.model_copy(update={"curves": [c]}) for c in job.curves]
    )
    shutil.rmtree(sweep / ".jobs", ignore_errors=True)  # which calls off any that are left over
    desk = sweep / ".jobs" / uuid.uuid4().hex[:8]
    desk.mkdir(mode=0o700, parents=True)  # A model's config may hold a token.
    for index, each in enumerate(jobs):
        (desk / f"{index}.json").write_text(Parcel.of(each).model_dump_json(by_alias=True))
    logs = sweep / "launcher"
    logs.mkdir(exist_ok=True)
    widest = max(job.points, key=lambda point: point.hardware.devices).hardware
    order = {"launcher": launcher, "hardware": widest.plain(), "jobs": len(jobs)}
    (desk / "launch.json").write_text(json.dumps(order))

    listener.remark(f"Launching {len(jobs)} job{'s' * (len(jobs) > 1)}. Logs are in {logs}")
    with (logs / "launcher.log").open("ab") as log:
        command = processes.python_command("sweep.execution.jobs.remote", str(desk), str(logs))
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    try:
        _follow(process, desk, len(jobs), listener, shared.fail_fast, logs)
    finally:
        _stop(process)
        shutil.rmtree(sweep / ".jobs", ignore_errors=True)


def _follow(
    process: subprocess.Popen[bytes],
    desk: Path,
    count: int,
    listener: Listener,
    fail_fast: bool,
    logs: Path,
) -> None:
    offsets: dict[Path, int] = {}
    refusals, began, unfinished, running = [], False, count, True
    while running:
        time.sleep(_POLL_S)
        running = process.poll() is None
        for kind, text in _news(desk, offsets):
            began = True
            if kind in ("measured", "kept"):
                result = read_result(Path(text) / "result.json")
                getattr(listener, kind)(result, Path(text))
                if result.failed and fail_fast:
                    return
            elif kind in ("notice", "remark"):
                getattr(listener, kind)(text)
            elif kind == "refused":
                refusals.append(text)
            elif kind == "finished":
                unfinished -= 1
    if refusals:
        raise SweepError(refusals[0])
    if unfinished > 0 and not began:
        failure = desk / "failure.txt"
        cause = redact(failure.read_text()) if failure.exists() else "it stopped"
        raise SweepError(f"No job started: {cause}. Check hydra.launcher, and the logs in {logs}")
    if unfinished > 0:
        listener.notice(f"{unfinished} of {count} jobs were stopped early. See the logs in {logs}")
        raise KeyboardInterrupt


def _news(desk: Path, offsets: dict[Path, int]) -> Iterator[tuple[str, str]]:
    for file in sorted(desk.glob(f"*{Journal.SUFFIX}")):
        # Opened anew each time: that is when NFS shows what another node has written.
        with file.open("rb") as journal:
            journal.seek(offsets.get(file, 0))
            lines = [line for line in journal if line.endswith(b"\n")]
        offsets[file] = offsets.get(file, 0) + sum(map(len, lines))
        for line in lines:
            try:
                kind, text = json.loads(line)
            except ValueError:  # cut short, by a job that has since been queued again
                continue
            yield kind, text


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        process.send_signal(signal.SIGTERM)
        try:
            process.wait(timeout=8)
        except subprocess.TimeoutExpired:
            processes.kill_group(process.pid)
            process.wait()
