"""Predicted against measured peak, for every built-in model, task and three lengths.

It is on the GPU if there is one, or else on the CPU, where two cores take about half an hour.
Give names of models to try only those.
"""

import sys
import tempfile

import torch

import sweep
from sweep.config.paths import CONF_DIR

TARGET = 0.02
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# By model, or else by size. The CPU's are short enough for two cores.
INPUTS = {
    "cpu": {
        "base": "seq_len=3,6,12",
        "large": "seq_len=2,4,8",
        "enformer_tiny": "seq_len=8192,16384,32768",
        "enformer": "seq_len=2048,4096,8192",
        "enformer_sparse": "seq_len=8192,16384,24576",
    },
    "cuda": {
        "base": "seq_len=10,20,40 batch_size=4",
        "large": "seq_len=5,10,20 batch_size=4",
        "enformer_tiny": "seq_len=49152,98304,196608 batch_size=4",
        "enformer": "seq_len=49152,98304,196608",
        "enformer_sparse": "seq_len=49152,98304,196608",
    },
}[DEVICE]


def built_in() -> list[str]:
    names = sorted(file.stem for file in (CONF_DIR / "model").glob("*.yaml"))
    return [name for name in names if name.startswith(("brq", "wav2vec2", "enformer"))]


def peaks(model: str) -> dict[str, list[tuple[float, float]]]:
    """For each task, the predicted and the measured peak at each length."""
    inputs = INPUTS.get(model) or INPUTS["large" if model.endswith("large") else "base"]
    line = [f"model={model}", "task=inference,forward,train", *inputs.split(), f"hardware={DEVICE}"]
    # A GPU's peak is that of the timed pass, which must not be the first.
    line += [f"warmup={int(DEVICE == 'cuda')}", "repeats=1", "tracking=none"]
    with tempfile.TemporaryDirectory() as folder:
        line.append(f"output_dir={folder}")
        pairs = list(zip(sweep.predict(line), sweep.run(line), strict=True))
    found: dict[str, list[tuple[float, float]]] = {}
    for predicted, measured in pairs:
        assert predicted.peak_bytes and measured.peak_bytes, predicted.reason or measured.reason
        task = measured.config["task"]["name"]
        found.setdefault(task, []).append((predicted.peak_bytes, measured.peak_bytes))
    return found


def main() -> int:
    every = []
    for model in sys.argv[1:] or built_in():
        for task, pairs in peaks(model).items():
            cells = (f"{p / m - 1:+7.2%} of {m / 2**20:8,.1f} MiB" for p, m in pairs)
            print(f"{model:24} {task:9}", " | ".join(cells), flush=True)
            every += [abs(p / m - 1) for p, m in pairs]
    missed = sum(error > TARGET for error in every)
    print(
        f"{missed} of {len(every)} points are off by over {TARGET:.0%}. The worst: {max(every):.2%}"
    )
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
