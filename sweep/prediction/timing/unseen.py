"""Work that one of our own models skips in a trace, since it takes time and no memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from sweep.models import selective_scan
from sweep.prediction.timing.kernels import VIEW, Kernel
from sweep.prediction.timing.timeline import Timeline
from sweep.replacing import replaced


@contextmanager
def with_skipped_loops(timeline: Timeline) -> Iterator[None]:
    """Mamba's scan makes one `addcmul_` for each frame, on two views."""
    states = selective_scan._states

    def noted(*args: Any) -> tuple[Tensor, Tensor]:
        decay, h = states(*args)
        frames = h.shape[1]
        size = h.numel() // frames
        kind = "strided" if len(h) > 1 else "pointwise"
        timeline.add(VIEW, 2)
        timeline.add(Kernel(kind, "addcmul", "fp32", size, 4 * size * h.element_size()), frames)
        return decay, h

    with replaced(selective_scan, "_states", noted):
        yield
