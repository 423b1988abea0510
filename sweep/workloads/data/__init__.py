"""Makes batches. Each kind of data is a function of its config, a length, a size and a seed."""

from collections.abc import Callable
from typing import Any

import torch

from sweep.config.schema.data import DataConfig
from sweep.workloads.batch import Batch
from sweep.workloads.data import audio, factory, simulated, tensors

_KINDS: dict[str, Callable[[Any, Any, int, torch.Generator], Batch]] = {
    "waveform": simulated.waveform,
    "features": simulated.features,
    "tokens": simulated.tokens,
    "dna": simulated.dna,
    "images": simulated.images,
    "python": factory.python,
    "tensors": tensors.tensors,
    "audio": audio.audio,
}


def make_batch(
    data: DataConfig, seq_len: float | None, batch_size: int, generator: torch.Generator
) -> Batch:
    """On the CPU, so that a seed gives the same batch for every device."""
    return _KINDS[data.kind](data, seq_len, batch_size, generator)
