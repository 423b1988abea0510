"""Predicted against measured peak on the CPU, for every built-in model, task and three lengths.

Give names of models to try only those. All of them take about half an hour on two cores.
"""

import sys
import tempfile

import sweep
from sweep.config.paths import CONF_DIR

TARGET = 0.02
# Short enough for two cores. Other models take 3, 6 and 12 s, and large ones 2, 4 and 8 s.
LENGTHS = {
    "enformer_tiny": "8192,16384,32768",
    "enformer": "2048,4096,8192",
    "enformer_sparse": "8192,16384,24576",
}


def built_in() -> list[str]:
    names = sorted(file.stem for file in (CONF_DIR / "model").glob("*.yaml"))
    return [name for name in names if name.startswith(("brq", "wav2vec2", "enformer"))]


def errors(model: str, folder: str) -> dict[str, list[float]]:
    lengths = LENGTHS.get(model, "2,4,8" if model.endswith("large") else "3,6,12")
    line = [f"model={model}", f"seq_len={lengths}", "task=inference,forward,train", "hardware=cpu"]
    line += [
        "warmup=0",
        "repeats=1",
        "tracking=none",
        f"output_dir={folder}",
    ]
    found: dict[str, list[float]] = {}
    for predicted, measured in zip(sweep.predict(line), sweep.run(line), strict=True):
        assert predicted.peak_bytes and measured.peak_bytes, predicted.reason or measured.reason
        error = predicted.peak_bytes / measured.peak_bytes - 1
        found.setdefault(measured.config["task"]["name"], []).append(error)
    return found


def main() -> int:
    every = []
    for model in sys.argv[1:] or built_in():
        with tempfile.TemporaryDirectory() as folder:
            found = errors(model, folder)
        cells = (f"{task} {' '.join(f'{e:+.2%}' for e in each)}" for task, each in found.items())
        print(f"{model:26}", " | ".join(cells), flush=True)
        every += [abs(error) for each in found.values() for error in each]
    missed = sum(error > TARGET for error in every)
    print(
        f"{missed} of {len(every)} points are off by over {TARGET:.0%}. The worst: {max(every):.2%}"
    )
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
