"""A curve's key, which `resume=true` looks for in sweep.json."""

import pytest

from sweep.config.grid import build_grid
from sweep.config.identity import identity
from sweep.config.schema.point import Hardware, Settings

# As release 22836ce computed them.
RELEASED = {
    "model=brq": "12aeb159b9781d1c",
    "model=enformer task=train": "5667136d8df58e7a",
    "model=layer model.layer=gru task.privacy=hooks": "a72c0954e2baa6db",
    "model=hf model.name=a/b data=tokens": "1abaee359b5c289c",
    "model=keras model.path=a.keras": "f3a30a2c9f1eab25",
    "model=torch model._target_=a.B data=tensors data.kwargs.x=[batch,2]": "2aaa78e3c1f98e19",
    "data=audio data.path=a hardware=t4": "303afc587e6cbe73",
    "model=torch model._target_=a.B": "8aad795b16a8ec09",
}


@pytest.mark.parametrize("line", RELEASED)
def test_a_curve_has_the_key_that_it_was_stored_under(line):
    (entry,) = build_grid(line.split(), multirun=False).entries
    assert entry.curve_key("seq_len", "measured") == RELEASED[line]


def test_a_new_key_counts_only_away_from_its_default():
    class NewHardware(Hardware):
        runtime: str = "torch"

    class NewSettings(Settings):
        hardware: NewHardware = NewHardware()
        energy: bool = False

    assert identity(NewSettings()) == identity(Settings())
    changed = identity(NewSettings(hardware={"runtime": "aoti"}, energy=True))
    assert (changed["hardware"]["runtime"], changed["energy"]) == ("aoti", True)
