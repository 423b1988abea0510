"""`model=enformer` and `enformer_sparse`."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from sweep.config.schema.model import EnformerModel
from sweep.errors import SweepError
from sweep.models.enformer import Enformer
from sweep.workloads.batch import Batch
from sweep.workloads.model import LoadedModel


class EnformerTraining(LoadedModel):
    accepts = ("dna",)
    is_built_in = True
    loss_name = "Poisson negative log-likelihood"

    def __init__(self, enformer: Enformer, label: str) -> None:
        super().__init__(enformer)
        self._enformer = enformer
        self._label = label

    def check_length(self, seq_len: float) -> None:
        step = self._enformer.length_step
        # Batch normalisation needs two bins.
        nearest = max(round(seq_len / step), 1 if step > self._enformer.bin_size else 2) * step
        if seq_len != nearest:
            raise SweepError(
                f"{self._label} cannot take seq_len={seq_len} bases: it needs a multiple of "
                f"{step}, and at least two bins. The nearest is seq_len={nearest}."
            )

    def preprocess(self, raw: Batch, generator: torch.Generator) -> Batch:
        batch_size, bases, _ = raw.args[0].shape
        bins = self._enformer.output_bins(bases)
        counts = {
            head: torch.poisson(torch.ones(batch_size, bins, tracks), generator=generator)
            for head, tracks in self._enformer.tracks.items()
        }
        return Batch(raw.args, labels=counts).to(raw.args[0].device)

    def updates(self, batch: Batch) -> list[Batch]:
        return [replace(batch, labels={head: counts}) for head, counts in batch.labels.items()]

    def loss(self, batch: Batch) -> Tensor:
        rates = self.module(*batch.args, heads=list(batch.labels))
        losses = [
            F.poisson_nll_loss(rates[head].float(), counts, log_input=False)
            for head, counts in batch.labels.items()
        ]
        return sum(losses[1:], losses[0])


def load(config: EnformerModel) -> LoadedModel:
    return EnformerTraining(Enformer(**config.args), config.label)
