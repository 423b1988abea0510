"""`sweep.measure`."""

import copy
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sweep


@pytest.mark.parametrize("task", ["inference", "forward", "backward", "train"])
def test_the_module_and_the_process_are_left_as_they_were(task):
    module = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
    module[3].eval()
    gradient = module[1].weight.grad = torch.ones(4, 4)
    x = torch.randn(8, 4)
    state, inputs, random = copy.deepcopy(module.state_dict()), x.clone(), torch.get_rng_state()

    assert sweep.measure(module, x, task=task, repeats=2).time_s.n == 2

    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert [inner.training for inner in module] == [True, True, True, False]
    assert module[1].weight.grad is gradient and gradient.eq(1).all()
    assert module[1].bias.grad is None
    assert torch.equal(x, inputs) and torch.equal(torch.get_rng_state(), random)
    assert torch.is_grad_enabled()


def test_inputs_may_be_a_tuple_or_keywords_and_one_passed_twice_counts_once():
    module, x = nn.MultiheadAttention(8, 2), torch.randn(5, 1, 8)
    for inputs in ((x, x, x), {"query": x, "key": x, "value": x}):
        assert sweep.measure(module, inputs, repeats=1).memory_parts_bytes["inputs"] == 4 * 40


def test_a_loss_of_ones_own():
    labels = torch.randint(3, (8,))
    result = sweep.measure(
        nn.Linear(4, 3), torch.randn(8, 4), task="train", loss=F.cross_entropy, labels=labels
    )
    assert (result.workload["loss"], result.memory_parts_bytes["labels"]) == ("cross_entropy", 64)


def test_a_lazy_module():
    assert sweep.measure(nn.LazyLinear(3), torch.ones(4), repeats=1).parameters.total == 15


def test_rule_9_out_of_memory_is_a_result():
    result = sweep.measure(nn.Upsample(scale_factor=2**46), torch.ones(1, 1, 1024))
    assert (result.status, result.time_s, result.peak_memory_bytes) == ("oom", None, None)


def test_the_models_own_error_is_raised():
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        sweep.measure(nn.Linear(4, 3), torch.ones(1, 5))


@pytest.mark.parametrize(
    ("module", "options", "said"),
    [
        (nn.Tanh(), {"repeats": 0}, "repeats=0"),
        (nn.Tanh(), {"task": "fit"}, "'backward', 'train'"),
        (nn.Tanh(), {"task": "backward"}, "No output of the model has a gradient"),
        (nn.Linear(1, 1), {"task": "train", "optimizer": "adamm"}, "Did you mean Adam"),
        (nn.Linear(1, 1, device="meta"), {}, "Move them to one device"),
        ("tanh", {}, "takes a torch.nn.Module"),
    ],
)
def test_bad_input(module, options, said):
    with pytest.raises(sweep.SweepError, match=said):
        sweep.measure(module, torch.ones(1), **options)


def test_importing_sweep_is_light():
    code = "import sweep, sys; assert not {'torch', 'mlflow', 'hydra'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
