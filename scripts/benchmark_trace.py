"""Times the paper's predicted grid under today's code, and then under release 22836ce.

    python scripts/benchmark_trace.py [key=value ...]

Each is one command, on one core. Target: a third of the time at most. It also prints today's peaks.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sweep

REPO = Path(__file__).parent.parent
RELEASE = "22836ce"


def timed(code: Path, folder: Path) -> float:
    words = ["predict", "experiment=brq_paper_predicted", "tracking=none", f"output_dir={folder}"]
    start = time.monotonic()
    subprocess.run(
        [sys.executable, "-m", "sweep", *words, *sys.argv[1:]],
        cwd=code,
        env=os.environ | {"PYTHONPATH": str(code)},
        check=True,
        capture_output=True,
    )
    return time.monotonic() - start


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        old, outputs = Path(name) / "old", Path(name) / "outputs"
        old.mkdir()
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=REPO)
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        ours, theirs = timed(REPO, outputs), timed(old, old / "outputs")
        results = sweep.load(outputs)
    for name, curve in results.curves().items():
        print(name, *(f"{r.config['seq_len']} s: {r.peak_bytes / 2**30:.3f} GiB;" for r in curve))
    print(f"{ours:.0f} s against {theirs:.0f} s: {ours / theirs:.3f}")
    return int(ours > theirs / 3)


if __name__ == "__main__":
    sys.exit(main())
