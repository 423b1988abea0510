"""A Lightning module, and its batches."""

import lightning
import torch
from torch import Tensor, nn


class Denoiser(lightning.LightningModule):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(80, width), nn.GELU(), nn.Linear(width, 80))

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        noisy, clean = batch
        loss = nn.functional.l1_loss(self.net(noisy), clean)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self) -> dict[str, object]:
        optimizer = torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        return {"optimizer": optimizer, "lr_scheduler": schedule}


def make(batch_size: int, seq_len: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    clean = torch.randn(batch_size, seq_len, 80, generator=generator)
    return clean + torch.randn(clean.shape, generator=generator), clean
