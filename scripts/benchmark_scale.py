"""The overhead of each point, and the parent's peak memory, at 100 points and at 1,000.

A shared machine's speed wanders by more than the target allows. So the figure for 100 points is the
mean of ten sweeps, five before the large one and five after it.
"""

import statistics
import subprocess
import sys
import tempfile
from datetime import datetime

import sweep

TARGET = 1.2
# The parent's own peak: RUSAGE_SELF leaves out the workers.
PARENT = (
    "import resource, sys; from sweep.cli.main import run; code = run(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss); sys.exit(code)"
)
LINE = ["model=torch", "model._target_=torch.nn.Identity", "steps_per_sample=1", "-m"]


def cost(points: int) -> tuple[float, float]:
    """Seconds for each point, from the first result to the exit, and the parent's MiB."""
    grid = ["seq_len=range(1,21)", f"seed=range(0,{points // 20})"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", PARENT, *LINE, *grid]
        shown = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
        ended = datetime.now().astimezone()
        results = sweep.load(folder)
    assert [result.status for result in results] == ["ok"] * points
    first = datetime.fromisoformat(results[0].environment["finished"])
    return (ended - first).total_seconds() / (points - 1), int(shown.stdout.split()[-1]) / 1024


def main() -> int:
    before = [cost(100) for _ in range(5)]
    large = cost(1000)
    after = [cost(100) for _ in range(5)]
    times, sizes = zip(*before, *after, strict=True)
    small = statistics.mean(times), statistics.mean(sizes)
    print(f"The sweeps of 100 took from {min(times):.3f} to {max(times):.3f} s a point.")
    ratios = [b / a for a, b in zip(small, large, strict=True)]
    for name, a, b, ratio in zip(("s a point", "parent MiB"), small, large, ratios, strict=True):
        print(f"{name}: {a:.3f} at 100, {b:.3f} at 1,000. Ratio {ratio:.2f}, target {TARGET}")
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
