"""A user's program. It fills the working directory with all the kinds of file that users keep.

It runs under every release, so it may use only public names of the first.
"""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import sweep

NET = """\
import os, pathlib, signal, time, torch

class Net(torch.nn.Linear):
    def __init__(self, width=8):
        super().__init__(80, width)

    def forward(self, x):
        if x.shape[1] == 3 and (order := pathlib.Path("interrupt")).exists():
            os.kill(int(order.read_text()), signal.SIGINT)
            time.sleep(60)
        return super().forward(x)
"""
QUICK = ["hardware=cpu", "hardware.precision=fp32", "hardware.threads=1", "warmup=1", "repeats=3"]
OWN = [*QUICK, "model=torch", "model._target_=net.Net", "steps_per_sample=1"]
MEASURED = {
    "trained": [*QUICK, "model=brq_tiny", "task=train", "seq_len=1,2,3,4"],
    "explained": [*QUICK, "model=enformer_tiny", "explain=true"],
    "rounds": [*OWN, "model.label=rounds", "seq_len=1,2", "model.args.width=8,16", "rounds=2"],
    "too large": [*OWN, "model.label=full", "seq_len=8,8000,9000", "hardware.memory_limit=1MiB"],
    "ranks": [*QUICK, "model=layer", "model.layer=linear", "task=backward", "hardware.devices=2"],
}
PREDICTED = [*QUICK, "model=brq_tiny", "seq_len=1,2"]
INTERRUPTED = [*OWN, "model.label=stopped", "seq_len=1,2,3,4"]


def command(*words: object) -> subprocess.CompletedProcess[str]:
    line = [sys.executable, "-m", "sweep", *map(str, words)]
    return subprocess.run(line, capture_output=True, text=True)


def record_steps() -> None:
    import torch

    model = torch.nn.Linear(4, 4)
    recorder = sweep.Recorder("steps.csv", model)
    with recorder.epoch():
        for _ in range(2):
            with recorder.step():
                model(torch.ones(4)).sum().backward()


def main() -> None:
    # A shell's background jobs inherit an order to ignore it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    Path("net.py").write_text(NET)
    for line in MEASURED.values():
        results = sweep.run(line)
        assert results[0].status == "ok", results[0].reason
    assert sweep.predict(PREDICTED)[0].status == "ok"

    Path("interrupt").write_text(str(os.getpid()))
    with contextlib.suppress(KeyboardInterrupt):
        sweep.run(INTERRUPTED)
        sys.exit("The sweep that was to be interrupted ran to its end.")
    Path("interrupt").unlink()

    record_steps()
    done = command("report", "outputs", "--output", "report")
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    main()
