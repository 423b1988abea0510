"""A module that the caller has built, as a LoadedModel."""

import sys
from typing import Any

from torch import nn

from sweep.errors import SweepError
from sweep.workloads.model import LoadedModel, Loss


def in_hand(module: Any, loss: Loss | None = None) -> LoadedModel:
    model: LoadedModel
    if "keras" in sys.modules and isinstance(module, sys.modules["keras"].Layer):
        from sweep.workloads.loaders.keras_model import KerasModel

        model = KerasModel(module)
    elif isinstance(module, nn.Module):
        model = LoadedModel(module)
    else:
        raise SweepError(
            f"sweep takes a torch.nn.Module or a Keras model, not a {type(module).__name__}."
        )
    if loss:
        model.criterion = loss
        model.loss_name = getattr(loss, "__name__", type(loss).__name__)
    return model
