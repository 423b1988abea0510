"""How far three ways to know the peak, short of measuring it, are from the measured one.

Each is for `task=forward` in fp32 on the CPU. "explain" is the sum of what it gives to modules.
"""

import tempfile
from pathlib import Path

import torch
import torchinfo

import sweep
from sweep.config.grid import build_grid
from sweep.results.explanation import Explanation
from sweep.workloads.feed import Feed
from sweep.workloads.loaders import load_model

MODELS = {
    "brq, 30 s": ["model=brq", "seq_len=30"],
    "brq_summarymixing, 30 s": ["model=brq_summarymixing", "seq_len=30"],
    "wav2vec2, 10 s": ["model=wav2vec2", "seq_len=10"],
    "enformer, 8,192 bases": ["model=enformer", "seq_len=8192"],
    "Transformer layer, 4 × 1,000": [
        *("model=torch", "model._target_=torch.nn.TransformerEncoderLayer", "data.dim=512"),
        *("model.args={d_model:512,nhead:8,batch_first:true}", "seq_len=1000", "batch_size=4"),
    ],
}
COMMON = ["hardware=cpu", "hardware.precision=fp32", "warmup=1", "repeats=1", "tracking=none"]


def torchinfo_bytes(line: list[str]) -> int:
    """Its "Estimated Total Size"."""
    point = build_grid(line, multirun=False).shared
    model = load_model(point.model)
    batch = Feed(point, model).batch(torch.device("cpu"))
    found = torchinfo.summary(model.module, input_data=batch.args, mode="train", verbose=0)
    return found.total_input + found.total_output_bytes + found.total_param_bytes


def main() -> None:
    print("| model | measured peak | `explain` | `predict` | torchinfo | static estimate |")
    print("|---|---|---|---|---|---|")
    for name, own in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            line = [*own, *COMMON, f"output_dir={folder}"]
            (measured,) = sweep.run([*line, "explain=true"])
            explained = Explanation.read(next(Path(folder).rglob("layers.json")))
            (predicted,) = sweep.predict(line)
        figures = (
            explained.rows()[0].peak_bytes,
            predicted.peak_bytes,
            torchinfo_bytes(line),
            measured.static_estimate_bytes,
        )
        errors = " | ".join(f"{figure / measured.peak_bytes - 1:+.1%}" for figure in figures)
        print(f"| {name} | {measured.peak_bytes / 2**20:,.0f} MiB | {errors} |", flush=True)


if __name__ == "__main__":
    main()
