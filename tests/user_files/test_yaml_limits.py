from pathlib import Path

import pytest
from helpers import loaded

from sweep import SweepError
from sweep.config.grid import build_grid


def tenfold(first, line):
    return "\n".join([first, *(line.format(n=n, before=n - 1) for n in range(1, 12))])


ALIASES = tenfold("a0: &a0 [x]", "a{n}: &a{n} [" + "*a{before}," * 10 + "]")
BOMBS = {
    "aliases": (ALIASES, "over 100,000 values"),
    "a circle": ("a: &a [*a]", "over 100,000 values"),
    "nesting": ("a: " + "[" * 100_000 + "]" * 100_000, "over 50 levels"),
}


@pytest.mark.parametrize("kind", BOMBS)
def test_in_a_config_and_in_a_recipe(kind):
    text, said = BOMBS[kind]
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/bomb.yaml").write_text(text)
    with pytest.raises(SweepError, match=said):
        build_grid(["model=bomb"], multirun=False, config_dir="mine")
    with pytest.raises(SweepError, match=said):
        loaded("model=speechbrain", "model.recipe=mine/model/bomb.yaml")


def test_references_and_includes():
    Path("refs.yaml").write_text(tenfold("a0: x", "a{n}: !ref " + "<a{before}>" * 10))
    with pytest.raises(SweepError, match="5,000,000 characters"):
        loaded("model=speechbrain", "model.recipe=refs.yaml", "model.timed=[a11]")
    for n in range(30):
        Path(f"{n}.yaml").write_text(f"a: !include:{n + 1}.yaml\nb: !include:{n + 1}.yaml")
    Path("30.yaml").write_text("a: 1")
    with pytest.raises(SweepError, match="includes over 100 files"):
        loaded("model=speechbrain", "model.recipe=0.yaml")


def test_on_the_command_line():
    keys = [f"model.overrides.a{n}='" + f"${{.a{n - 1}}}" * 10 + "'" for n in range(1, 12)]
    with pytest.raises(SweepError, match="5,000,000 characters"):
        build_grid(["model.overrides.a0=x", *keys], multirun=False)
    with pytest.raises(SweepError, match="over 50 levels"):
        build_grid(["seed=" + "[" * 5000 + "]" * 5000], multirun=False)
