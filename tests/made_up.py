"""Results with figures that a test chooses."""

from pathlib import Path

from sweep.results.disk.files import folder_name, write_result
from sweep.results.result import Place, Result
from sweep.results.stats import Stats


def result(name, x, times=(1.0, 1.1), peak=2**20, rounds=None, status="ok", **environment):
    figures = {
        "time_s": Stats.of(rounds or times),
        "time_rounds_s": rounds and Stats.of(rounds),
        "peak_memory_bytes": Stats.of([peak] * 2),
    }
    return Result(
        status=status,
        curve=Place(name, "seq_len", x, 0),
        workload={"unit": "seconds"},
        config={
            "model": {"label": name},
            "task": {"name": "forward"},
            "hardware": {},
            "seq_len": x,
            "batch_size": 1,
            "warmup": 3,
        },
        environment={
            "started": "2026-01-01T00:00:00+00:00",
            "command": f"python -m sweep model.label={name}",
            "device": "cpu",
            "device_name": "a chip",
            "threads": 2,
            "precision": "fp32",
            "versions": {"torch": "2.0"},
            **environment,
        },
        **figures if status == "ok" else {},
    )


def stored(folder, results):
    for index, each in enumerate(results):
        write_result(each, Path(folder, "points", folder_name(each.curve.name), str(index)))
    return str(folder)
