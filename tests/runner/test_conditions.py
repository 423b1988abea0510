import subprocess
import sys

import pytest
import torch
from torch import nn

import sweep
from sweep.machine import host
from sweep.runner.conditions import conditions
from sweep.runner.devices import open_device


class Witness(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.seen = set()

    def forward(self, x):
        y = super().forward(x)
        tf32 = torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.allow_tf32
        self.seen.add((y.dtype, self.training, y.requires_grad, torch.get_num_threads(), tf32))
        return y


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [("fp32", torch.float32), ("BF16", torch.bfloat16), ("half", torch.float16)],
)
@pytest.mark.parametrize(("task", "training"), [("forward", True), ("inference", False)])
def test_rule_1_and_rule_7_every_pass_runs_as_asked(precision, dtype, task, training):
    assert torch.backends.cuda.matmul.allow_tf32  # as importing SpeechBrain has left it
    module = Witness().train(not training)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        sweep.measure(module, torch.ones(4), precision=precision, task=task, threads=1, repeats=1)
    assert module.seen == {(dtype, training, training, 1, False)}
    assert torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize(
    ("flags", "asked", "ran", "emulated"),
    [
        ({"avx512_bf16"}, "auto", "bf16", False),
        ({"avx512f"}, "auto", "fp32", False),
        ({"avx512f"}, "bf16", "bf16", True),
        ({"avx512_bf16"}, "fp16", "fp16", True),
    ],
)
def test_rule_7_auto_says_what_it_chose(flags, asked, ran, emulated, monkeypatch):
    monkeypatch.setattr(host, "cpu_flags", lambda: flags)
    result = sweep.measure(nn.Tanh(), torch.ones(4), precision=asked, repeats=1)
    assert result.environment["precision"] == ran
    assert ("precision_reason" in result.environment) == (asked == "auto")
    assert any("emulated" in warning for warning in result.warnings) == emulated


def test_rule_7_autocast_that_turns_itself_off_is_an_error(monkeypatch):
    real = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda kind, **_: real(kind, enabled=False))
    with pytest.raises(sweep.SweepError, match="no bf16 autocast"):
        sweep.measure(nn.Tanh(), torch.ones(4), precision="bf16")


@pytest.mark.parametrize("name", ["cuda", "mps"])
def test_rule_7_a_missing_device_is_an_error(name, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(sweep.SweepError, match=f"hardware={name} .* Use hardware=cpu"):
        open_device(name)
    assert open_device("auto").target.type == "cpu"


def test_default_threads_are_held_to_the_usable_cpus(monkeypatch):
    monkeypatch.setattr(host, "usable_cpus", lambda: 1)
    before = torch.get_num_threads()
    with conditions(open_device("cpu")):
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == before


def test_the_runner_imports_only_torch():
    blocked = ["pydantic", "hydra", "omegaconf", "mlflow", "speechbrain", "yaml", "rich", "pandas"]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked})); "
        "import sweep.runner.summary, sweep.runner.conditions, sweep.runner.devices"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
