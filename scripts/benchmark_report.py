"""`sweep report` on 10,000 points against 1,000: copies of one real result, in curves of 20."""

import json
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import sweep
from sweep.results.result import Place

TARGET = 12


def seconds(real: sweep.Result, points: int) -> float:
    draw = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        for index in range(points):
            name, x = f"model {index // 20}", index % 20 + 1
            times = [(1 + x + x * x / 20) * draw.gauss(1, 0.02) for _ in range(10)]
            copy = replace(
                real, curve=Place(name, "seq_len", x, index), time_s=sweep.Stats.of(times)
            )
            (home := Path(folder, "sweep/points", name, str(x))).mkdir(parents=True)
            (home / "result.json").write_text(json.dumps(copy.to_dict()))
        start = time.perf_counter()
        command = [sys.executable, "-m", "sweep", "report", "sweep"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        (real,) = sweep.run(["model=brq_tiny", "tracking=none", f"output_dir={folder}"])
    small, large = seconds(real, 1_000), seconds(real, 10_000)
    print(f"{small:.1f} s and {large:.1f} s. Ratio {large / small:.1f}, target at most {TARGET}")
    return int(large / small > TARGET)


if __name__ == "__main__":
    sys.exit(main())
