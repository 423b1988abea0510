"""Our median against torch.utils.benchmark's, on the same step and threads.

The two take turns, and the figure is the median of the rounds' ratios, since a machine's speed
wanders by more than the difference that is looked for. torch's timer frees each step's graph on
the clock, and ours after it, so the share of its time that this takes is shown too.

Usage: python scripts/benchmark_agreement.py [ROUNDS]
"""

import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn
from torch.utils.benchmark import Timer

import sweep
from sweep.config.grid import build_grid
from sweep.workloads.feed import Feed
from sweep.workloads.loaders import load_model

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass
class Case:
    name: str
    module: nn.Module
    inputs: tuple[torch.Tensor, ...]
    tolerance: float | None
    repeats: int = 10


def cases() -> Iterator[Case]:
    for name, rows, width in (("small", 4, 32), ("medium", 256, 512), ("large", 2048, 1792)):
        layer = nn.Linear(width, width).to(DEVICE)
        yield Case(f"{name} linear", layer, (torch.randn(rows, width, device=DEVICE),), 0.05)
    # The second has the same operators on tiny tensors, so it waits for the host, as on a GPU.
    narrow = "cnn_channels=[4,2] d_model=32 d_ffn=32 cb_vocab=32"
    for name, line, tolerance in (
        ("brq, 5 s", ["seq_len=5"], 0.03),
        ("brq, narrow", ["seq_len=0.2", *(f"model.overrides.{k}" for k in narrow.split())], None),
    ):
        point = build_grid(["model=brq", *line], multirun=False).shared
        model = load_model(point.model)
        inputs = Feed(point, model).batch(torch.device("cpu")).to(DEVICE).args
        yield Case(name, model.module.to(DEVICE), inputs, tolerance, repeats=5)


def freeing_s(case: Case) -> float:
    times = []
    for _ in range(case.repeats):
        output = case.module(*case.inputs)
        start = time.perf_counter()
        del output
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def one_round(case: Case) -> tuple[float, float]:
    result = sweep.measure(case.module, case.inputs, precision="fp32", repeats=case.repeats)
    timer = Timer(
        "module(*inputs)",
        globals={"module": case.module, "inputs": case.inputs},
        num_threads=result.environment["threads"],
    )
    theirs = timer.blocked_autorange(min_run_time=max(0.1, case.repeats * result.time_s.median))
    return result.time_s.median, theirs.median


def main(rounds: int = 15) -> int:
    missed = 0
    for case in cases():
        # Off as in our passes: importing SpeechBrain turns it on.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        pairs = [one_round(case) for _ in range(rounds)]
        ours, theirs = (statistics.median(side) * 1000 for side in zip(*pairs, strict=True))
        low, ratio, high = statistics.quantiles([a / b for a, b in pairs], n=4)
        verdict = "no target"
        if case.tolerance:
            met = abs(ratio - 1) <= case.tolerance
            missed += not met
            verdict = f"within {case.tolerance:.0%}: {'met' if met else 'MISSED'}"
        print(
            f"{case.name:14} ours {ours:9.4f} ms  torch {theirs:9.4f} ms  ratio {ratio:.3f} "
            f"(quartiles {low:.3f} to {high:.3f}; {verdict})  "
            f"freeing {freeing_s(case) * 1000 / theirs:.1%}"
        )
    return missed


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
