"""How often `compare` sees a difference that is not there, and how often one of 10% that is.

Each of 100 trials is a sweep of three models: a baseline of 20 layers, the same again, and one of
22. Usage: benchmark_compare.py [ROUNDS [TRIALS]]
"""

import sys
import tempfile
from pathlib import Path

import sweep

NET = """\
from torch import nn

def stack(variant):
    layers = 22 if variant == "more" else 20
    return nn.Sequential(*(nn.Linear(96, 96) for _ in range(layers)))
"""
LINE = [
    *("model=torch", "data.dim=96", "seq_len=256", "task=inference", "hardware=cpu"),
    *("hardware.precision=fp32", "hardware.threads=1", "steps_per_sample=1", "tracking=none"),
    "model.args.variant=base,same,more",
]
# Trials share a sweep, and so its imports. Each has workers of its own in every round.
TRIALS_IN_A_SWEEP = 10


def main(rounds: int = 24, trials: int = 100) -> int:
    verdicts: dict[str, list[str | None]] = {"same": [], "more": []}
    for first in range(0, trials, TRIALS_IN_A_SWEEP):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "net.py").write_text(NET)
            seeds = f"seed=range({first},{min(trials, first + TRIALS_IN_A_SWEEP)})"
            own = [f"model._target_={folder}/net.py:stack", f"output_dir={folder}", seeds]
            results = sweep.run([*LINE, *own, f"rounds={rounds}"])
        for seed in {result.config["seed"] for result in results}:
            trial = [result for result in results if result.config["seed"] == seed]
            for each in sweep.compare(trial, baseline="model.args.variant=base"):
                verdicts[each.b.rpartition("=")[2]].append(each.verdict)
    assert [len(each) for each in verdicts.values()] == [trials] * 2
    alarms = sum(verdict != "no clear difference" for verdict in verdicts["same"])
    caught = verdicts["more"].count("slower")
    print(
        f"{rounds} rounds. Against itself: {alarms} of {trials} claim a difference (at most 10%)."
    )
    print(f"With 10% more work: {caught} of {trials} are called slower (at least 80%).")
    return int(alarms > 0.1 * trials or caught < 0.8 * trials)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
