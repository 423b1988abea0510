"""Kills a sweep with SIGKILL at 20 random moments, resuming it each time, and checks what is left.

Every point must be measured once, on disk and in MLflow, and every file must parse.
"""

import csv
import json
import math
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

KILLS = 20
LENGTHS, BATCHES = range(1, 41), (1, 2)
COMMAND = [
    *(sys.executable, "-m", "sweep", "model=torch", "model._target_=torch.nn.Tanh", "repeats=3"),
    *("seq_len=range(1,41)", "batch_size=1,2", "resume=true", "-m"),
]


def stored(folder: Path) -> dict[Path, str]:
    return {file: file.read_text() for file in folder.glob("outputs/*/points/*/*/result.json")}


def pace() -> tuple[float, float]:
    """The seconds that this machine takes to the first result, and for each further one."""
    with tempfile.TemporaryDirectory() as name:
        start = time.time()
        subprocess.run(COMMAND, cwd=name, check=True, capture_output=True)
        first, *rest = sorted(file.stat().st_mtime for file in stored(Path(name)))
    return first - start, (rest[-1] - first) / len(rest)


def kill_once(folder: Path, latest_s: float, after_result_s: float) -> None:
    """Kill at `latest_s`, or `after_result_s` after the first new result, whichever is sooner."""
    before = len(stored(folder))
    process = psutil.Popen(
        COMMAND, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    deadline = time.monotonic() + latest_s
    while (left := deadline - time.monotonic()) > 0 and process.poll() is None:
        if len(stored(folder)) > before:
            time.sleep(min(left, after_result_s))
            break
        time.sleep(0.02)
    assert process.poll() is None, "the sweep ended before it could be killed"
    family = process.children(recursive=True)
    process.kill()
    process.wait()
    _, alive = psutil.wait_procs(family, timeout=5)
    assert not [each for each in alive if each.status() != psutil.STATUS_ZOMBIE], (
        "a process is left"
    )


def check(folder: Path) -> None:
    points = len(LENGTHS) * len(BATCHES)
    results = [json.loads(text) for text in stored(folder).values()]
    assert len(results) == points and {result["status"] for result in results} == {"ok"}
    for file in folder.glob("outputs/**/*.json"):
        json.loads(file.read_text())
    assert not list(folder.glob("outputs/**/*.draft"))
    (table,) = folder.glob("outputs/*/results.csv")
    assert len(list(csv.DictReader(table.read_text().splitlines()))) == points

    store = sqlite3.connect(folder / "outputs/mlflow.db")
    runs = store.execute("select status, lifecycle_stage from runs").fetchall()
    assert runs == [("FINISHED", "active")] * (points + len(BATCHES)), runs
    means = sorted(
        row[0] for row in store.execute("select value from metrics where key = 'time_s.mean'")
    )
    # Once in its own run, and once in its curve's.
    assert means == sorted(2 * [result["time_s"]["mean"] for result in results])


def main() -> None:
    seed = int(sys.argv[1]) if sys.argv[1:] else 0
    draw = random.Random(seed)
    start_up_s, point_s = pace()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seen: dict[Path, str] = {}
        for kill in range(KILLS):
            # Most of a short run is start-up, so only one kill in five is aimed there.
            latest_s = draw.uniform(0, start_up_s) if kill % 5 == 0 else math.inf
            kill_once(folder, latest_s, draw.uniform(0, 3 * point_s))
            assert seen.items() <= stored(folder).items(), "a finished point was lost or redone"
            seen = stored(folder)
            print(f"kill {kill + 1}: {len(seen)} points on disk", flush=True)
        subprocess.run(COMMAND, cwd=folder, check=True, capture_output=True)
        assert seen.items() <= stored(folder).items(), "a finished point was lost or redone"
        check(folder)
    print("Every point was measured once, on disk and in MLflow, and every file parses.")


if __name__ == "__main__":
    main()
