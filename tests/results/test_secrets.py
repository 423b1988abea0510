import os
from pathlib import Path

import pytest
from helpers import QUICK, cli

from sweep.config.overrides import masked
from sweep.results.redact import redact


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("postgresql://me:hunter2@db/mlflow", "postgresql://db/mlflow"),
        ("http://me:p@s/s@host:5000", "http://host:5000"),
        ("https://t0ken@host/x", "https://host/x"),
        ("mysql://db/m?user=me&password=hunter2&a=1", "mysql://db/m?user=me&password=***&a=1"),
        ("model.args.hf_token=abc", "model.args.hf_token=***"),
        ("http://host:5000/a@b", "http://host:5000/a@b"),
        ("use_auth_token: abc\nvocab_size: 9", "use_auth_token: ***\nvocab_size: 9"),
        ("{'Authorization': 'Bearer abc'}", "{'Authorization': ***}"),
        ({"wandb_api_key": "a", "new_tokens": "9"}, {"wandb_api_key": "***", "new_tokens": "9"}),
        (
            {"accessToken": "a", "use_auth_token": True},
            {"accessToken": "***", "use_auth_token": True},
        ),
        ({"api_key": "abc", "pad_token": "<p>"}, {"api_key": "***", "pad_token": "<p>"}),
    ],
)
def test_redact(text, clean):
    assert redact(text) == clean


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("model.args.opts={token:X,n:2}", "model.args.opts={token:***,n:2}"),
        ("model.args.secret='X Y'", "model.args.secret='***'"),
        ("model.args.token=a,b", "model.args.token=***,***"),
        ("model.args.token=${oc.env:MINE}", "model.args.token=${oc.env:MINE}"),
        ("tracking.uri=postgresql://db:db@db/db", "tracking.uri=postgresql://db/db"),
        ("data.vocab_size=100", "data.vocab_size=100"),
    ],
)
def test_the_stored_command(typed, stored):
    assert masked(typed) == stored


NET = """\
import torch

class Net(torch.nn.Module):
    def __init__(self, **given):
        super().__init__()
        self.given = given

    def forward(self, x):
        print("using", *self.given.values(), "at https://me:sekret7@127.0.0.1/")
        assert x.shape[1] < 20_000, " ".join(map(str, self.given.values()))
        return x
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        [
            *("model=torch", "model._target_=net.Net", "seq_len=1,20000"),
            "model.args.opts={token:sekret1,headers:{Authorization:'Bearer sekret2'}}",
            *("model.args.secret='sekret3'", "model.args.wandb_api_key=sekret4"),
            "model.args.login=${oc.env:MINE}",
        ],
        ["model=speechbrain", "model.recipe=r.yaml", "model.timed=[net]", "seq_len=1,2"],
    ],
    ids=["typed", "in a recipe"],
)
def test_rule_10_no_file_and_no_output_holds_a_secret(line):
    Path("net.py").write_text(NET)
    Path("r.yaml").write_text("mine: sekret6\nnet: !new:net.Net {use_auth_token: !ref <mine>}")
    done = cli(*QUICK, *line, "-m", env=os.environ | {"MINE": "sekret5555"})
    assert done.returncode == 1, done.stderr
    assert "using" in next(Path().rglob("worker.log")).read_text()
    files = [file for file in Path("outputs").rglob("*") if file.is_file()]
    assert [file for file in files if b"sekret" in file.read_bytes()] == []
    assert "sekret" not in done.stdout + done.stderr
