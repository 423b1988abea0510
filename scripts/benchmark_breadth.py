"""Prediction against measurement, and our counts against others', on models that are not ours.

    python scripts/benchmark_breadth.py [NAME ...]

Nothing here is timed, so it runs on two cores at once. All of it takes a quarter of an hour.
"""

import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

import torch
from breadth import architectures, reference

from sweep.config.grid import build_grid
from sweep.execution.supervisor.supervisor import Order, Supervisor
from sweep.results.result import Result

WITHIN, SHARE_WITHIN, UNWARNED = 0.02, 0.90, 0.05
FLOPS_WITHIN = 0.001
FEW = 6  # for which a second process's imports would cost more than it saves
SETTINGS = ["hardware=cpu", "hardware.precision=fp32", "hardware.threads=1", "explain=true"]
SETTINGS += ["task=inference,train", "warmup=1", "repeats=1", "steps_per_sample=1", "timeout=5min"]


def judged(real: Result, guess: Result, parameters: int, flops: int) -> tuple[str, list[str]]:
    """A line of figures, and the names of the tallies that the point counts towards."""
    assert real.peak_bytes and real.parameters and real.memory_parts_bytes
    share = real.memory_parts_bytes["activations"] / real.peak_bytes
    said = f"{real.peak_bytes / 2**20:7.1f} MiB, {share:4.0%} activations"
    off = max(abs((r.flops or 0) / flops - 1) for r in (real, guess) if r.status == "ok")
    said += f" | FLOPs off by {off:6.2%}"
    faults = {
        "wrong parameters": {r.parameters.total for r in (real, guess) if r.parameters}
        != {parameters},
        "wrong FLOPs": off > FLOPS_WITHIN and not real.flops_missing,
        "cries wolf": real.peak_is_lower_bound or any("repeat:" in w for w in real.warnings),
    }
    tallies = [name for name, holds in faults.items() if holds]
    if not guess.peak_bytes:
        by_name = (guess.reason or "").startswith("Cannot predict")
        return f"{said} | {guess.reason}", [*tallies, "refused" if by_name else "failed"]
    error = guess.peak_bytes / real.peak_bytes - 1
    tallies.append("within" if abs(error) <= WITHIN else "beyond")
    if abs(error) > UNWARNED and not guess.warnings:
        tallies.append("silently far off")
    return f"{said} | predicted {error:+7.2%} {' '.join(guess.warnings)}", tallies


def run(names: list[str]) -> Counter[str]:
    torch.set_num_threads(1)
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        lines = {name: [*architectures.overrides(name, Path(folder)), *SETTINGS] for name in names}
        grids = {name: build_grid(line, multirun=True).entries for name, line in lines.items()}
        points = [(name, entry.point) for name, entries in grids.items() for entry in entries]
        every = [point for _, point in points]
        with closing(Supervisor(every)) as runs, closing(Supervisor(every, "predicted")) as traces:
            for name, point in points:
                order = Order(point, Path(folder), {})
                real, guess = (s.measure(order, lambda *progress: None) for s in (runs, traces))
                said, tallies = real.reason, ["failed"]
                if real.status == "ok":
                    shapes, trains = real.workload["inputs"], point.task.training
                    said, tallies = judged(
                        real, guess, *reference.counts(name, folder, shapes, trains)
                    )
                tally.update(["points", *tallies])
                print(f"{name:32} {point.task.name:9} {said} {tallies}", flush=True)
    return tally


def main(names: list[str]) -> int:
    if len(names) <= FEW:
        tally = run(names)
    else:
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            tally = sum(pool.map(run, [names[::2], names[1::2]]), Counter())
    print(f"{len(names)} models: {dict(tally)}")
    faults = set(tally) - {"points", "within", "beyond", "refused"}
    return int(bool(faults) or tally["within"] < SHARE_WITHIN * tally["points"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(architectures.FAMILY_OF)))
