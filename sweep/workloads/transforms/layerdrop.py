"""Layer-drop skips layers at random, so that no two passes would do the same work."""

from collections.abc import Iterator
from contextlib import contextmanager

from sweep.config.schema.model import Model
from sweep.results.result import flatten
from sweep.workloads.model import LoadedModel

# SpeechBrain's, Hugging Face's and torchaudio's names.
_NAMES = ("layerdrop_prob", "layerdrop", "layer_drop", "encoder_layerdrop", "decoder_layerdrop")


@contextmanager
def without_layerdrop(model: LoadedModel, config: Model, training: bool) -> Iterator[bool]:
    """Turn off for a while each layer-drop that was not asked for. Yields whether any is on."""
    asked, modules = _rates_typed(config), list(model.module.modules())
    every = [
        (owner, name, rate)
        for owner in (*modules, *(vars(inner).get("config") for inner in modules))
        for name in _NAMES
        if isinstance(rate := getattr(owner, "__dict__", {}).get(name), float) and rate > 0
    ]
    rates = [each for each in every if not (config.layerdrop or each[2] in asked)]
    if rates and training:
        highest = max(rate for _, _, rate in rates)
        model.stand_ins.append(f"layer-drop ({highest:g}) is off")
        model.notes.append(
            f"Layer-drop ({highest:g}) is off, so that every pass does the same work. "
            "Set model.layerdrop to keep it."
        )
    for owner, name, _ in rates:
        setattr(owner, name, 0.0)
    try:
        yield len(rates) < len(every)
    finally:
        for owner, name, rate in rates:
            setattr(owner, name, rate)


def _rates_typed(config: Model) -> list[object]:
    """Setting a rate by hand is asking for that rate."""
    typed = flatten({config.arguments_key: config.plain().get(config.arguments_key)})
    return [value for key, value in typed.items() if "layerdrop" in key.replace("_", "").lower()]
