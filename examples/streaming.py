"""A causal convolution that can be streamed. Its state is the frames that it must remember."""

import torch
from torch import Tensor, nn


class CausalConv(nn.Module):
    right_context = 0
    """The frames that it must wait for after a chunk."""

    def __init__(self, width: int = 80, reach: int = 15) -> None:
        super().__init__()
        self.conv = nn.Conv1d(width, width, reach + 1)
        self.reach = reach

    def forward(self, frames: Tensor) -> Tensor:
        """frames: (batch, time, width)."""
        return self.stream(frames, self.init_state(len(frames)))[0]

    def init_state(self, batch_size: int) -> Tensor:
        return self.conv.weight.new_zeros(batch_size, self.reach, self.conv.in_channels)

    def stream(self, chunk: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        heard = torch.cat([state, chunk], dim=1)
        return self.conv(heard.mT).mT, heard[:, -self.reach :].clone()
