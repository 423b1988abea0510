"""A token mixer of linear cost: each frame is gated by the mean of all."""

from torch import Tensor, nn


class MeanGate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.value = nn.Linear(width, width)
        self.gate = nn.Linear(width, width)

    def forward(self, x: Tensor, padding: Tensor | None) -> Tensor:
        """x: (batch, frames, width). padding: (batch, frames), true where there is no frame."""
        real = x.new_ones(*x.shape[:2], 1) if padding is None else ~padding[..., None]
        mean = (x * real).sum(1, keepdim=True) / real.sum(1, keepdim=True)
        return self.value(x) * self.gate(mean).sigmoid()
