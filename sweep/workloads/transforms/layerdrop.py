"""Layer-drop skips layers at random, so that no two passes would do the same work."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

# SpeechBrain's, Hugging Face's and torchaudio's names.
_NAMES = ("layerdrop_prob", "layerdrop", "layer_drop", "encoder_layerdrop", "decoder_layerdrop")


@contextmanager
def without_layerdrop(module: nn.Module) -> Iterator[float]:
    """Turn layer-drop off for a while. Yields the highest rate that there was."""
    owners = [*module.modules(), *(vars(inner).get("config") for inner in module.modules())]
    rates = [
        (owner, name, rate)
        for owner in owners
        for name in _NAMES
        if isinstance(rate := getattr(owner, "__dict__", {}).get(name), float) and rate > 0
    ]
    for owner, name, _ in rates:
        setattr(owner, name, 0.0)
    try:
        yield max((rate for _, _, rate in rates), default=0.0)
    finally:
        for owner, name, rate in rates:
            setattr(owner, name, rate)
