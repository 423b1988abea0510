"""Calibrates the CPU, then sets predicted times against measured ones, over the built-in models.

    python scripts/benchmark_calibration.py [--preset FILE] [key=value ...]

Nothing is fitted to the models. Target: a mean error of 20% at most.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import sweep

SPEECH = "brq brq_branchformer brq_fastformer brq_hypermixing brq_mamba brq_summarymixing wav2vec2"
SWEEPS = [
    f"model={','.join(SPEECH.split())} seq_len=10 task=inference",
    f"model={','.join(SPEECH.split())} seq_len=5 task=train",
    "model=brq,brq_summarymixing_paper seq_len=20",
    "model=brq_large,brq_tiny seq_len=5",
    "model=enformer_tiny task=inference,train",
]
TARGET = 0.2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", type=Path, help="from an earlier `sweep calibrate`")
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    errors, inside = [], []
    with tempfile.TemporaryDirectory() as folder:
        if options.preset:
            (Path(folder) / "hardware").mkdir()
            shutil.copy(options.preset, Path(folder) / "hardware/calibrated.yaml")
        else:
            command = ["calibrate", "hardware=cpu", "--config-dir", folder]
            subprocess.run([sys.executable, "-m", "sweep", *command], check=True)
        shared = ["hardware=calibrated", "tracking=none", f"output_dir={folder}", "warmup=2"]
        for line in SWEEPS:
            words = [*line.split(), *shared, "repeats=3", *options.overrides]
            pairs = sweep.predict(words, config_dir=folder), sweep.run(words, config_dir=folder)
            for ours, real in zip(*pairs, strict=True):
                low, high = ours.predicted_time_range_s
                errors.append(ours.predicted_time_s / real.time_s.median - 1)
                inside.append(low <= real.time_s.median <= high)
                print(
                    f"{real.curve.name}, {real.config['task']['name']}, {real.config['seq_len']}: "
                    f"{real.time_s.median * 1e3:.0f} ms, {errors[-1]:+.0%}",
                    flush=True,
                )
    mean = statistics.mean(map(abs, errors))
    print(f"mean error {mean:.1%} over {len(errors)} points, {sum(inside)} of them in range")
    return int(mean > TARGET)


if __name__ == "__main__":
    sys.exit(main())
