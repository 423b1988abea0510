"""SummaryMixing in the shape that Whetten et al. (arXiv 2409.02596) ran inside BEST-RQ."""

import torch
from torch import Tensor, nn


class PaperSummaryMixing(nn.Module):
    """h_t = c(norm(f(x_t)), norm(mean over t of s(x_t))), with one head."""

    def __init__(self, width: int, local_size: int = 512, summary_hidden_size: int = 1024) -> None:
        super().__init__()
        self.local = _mlp(width, local_size, local_size)
        self.summary = _mlp(width, summary_hidden_size, width)
        self.local_norm = nn.LayerNorm(local_size)
        self.summary_norm = nn.LayerNorm(width)
        self.combine = nn.Sequential(nn.Linear(local_size + width, width), nn.GELU())

    def forward(self, x: Tensor, padding: Tensor | None = None) -> Tensor:
        """x: (batch, frames, width)."""
        local, summaries = self.local_norm(self.local(x)), self.summary(x)
        if padding is None:
            mean = summaries.mean(dim=1, keepdim=True)
        else:
            # Summed in fp32 or better: thousands of frames would overflow fp16.
            exact = torch.promote_types(summaries.dtype, torch.float32)
            total = summaries.masked_fill(padding[..., None], 0).sum(1, keepdim=True, dtype=exact)
            mean = total / (~padding).sum(dim=1)[:, None, None]
        summary = self.summary_norm(mean).to(local.dtype).expand(-1, x.shape[1], -1)
        return self.combine(torch.cat([local, summary], dim=-1))


def _mlp(width: int, hidden: int, out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, out), nn.GELU())
