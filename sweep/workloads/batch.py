"""A model's input."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from sweep.runner.tensors import leaves, tensors_in


@dataclass(frozen=True)
class Batch:
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    lengths: Tensor | None = None
    """Each item's share of the padded length, as SpeechBrain gives it."""
    labels: Any = None

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """Change every tensor. One that is passed twice stays one: attention layers check."""
        # deepcopy rebuilds the containers, and takes what is in its memo as copied already.
        memo = {
            id(leaf): change(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves(self)
        }
        return copy.deepcopy(self, memo)

    def to(self, device: torch.device) -> "Batch":
        return self.map(lambda tensor: tensor.to(device))

    def shapes(self) -> list[str]:
        return [
            f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
            for tensor in tensors_in(self.args, self.kwargs)
        ]
