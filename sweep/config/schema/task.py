"""The keys of `task`."""

from typing import Annotated, Any, Literal

from pydantic import (
    Field,
)

from sweep.config.schema.base import Count, Lower, Positive, Section, Text


class Task(Section):
    name: Annotated[Literal["inference", "forward", "backward", "train"], Lower] = "forward"
    optimizer: Text | None = None
    """A class of `torch.optim`, or a dotted path. By default the model's own."""
    optimizer_args: dict[str, Any] = Field(default_factory=dict)
    accumulation: Count = 1
    """Batches whose gradients are summed in one step."""
    checkpointing: bool = False
    """Recompute each repeated block's activations in the backward pass."""
    privacy: Annotated[Literal["none", "hooks", "ew", "functorch"], Lower] = "none"
    """How Opacus computes per-sample gradients."""
    max_grad_norm: Positive = 1
    noise_multiplier: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1.0

    @property
    def has_backward(self) -> bool:
        return self.name in ("backward", "train")
