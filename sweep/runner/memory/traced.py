"""One pass under the allocator's trace. It slows the step, so it is never timed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from sweep.runner.memory.ledger import Peak
from sweep.runner.memory.recording import Recording
from sweep.runner.tensors import storages, tensors_since_freeze
from sweep.runner.workload import Workload, held_by


def metered_pass(
    workload: Workload,
    device: torch.device,
    include_prepare: bool,
    recording: Recording | None = None,
    at_each_phase: Callable[[], None] = lambda: None,
) -> tuple[Peak, object]:
    """The peak of one step, and the step's output."""
    recording = recording or Recording(device)
    batch = None if include_prepare else workload.prepare()

    def mark(phase: str) -> None:
        parts = _parts(workload, batch, device)
        recording.note(partial(recording.ledger.end_phase, phase, parts))
        at_each_phase()

    recording.hold(held_by(workload, batch) + tensors_since_freeze())
    mark("prepare")
    try:
        with recording.tracing():
            if include_prepare:
                batch = workload.prepare()
                mark("prepare")
            output = workload.step(batch, mark)
            mark("forward")
    finally:
        recording.release()
    return recording.ledger.peak(), output


def _parts(workload: Workload, batch: Any, device: torch.device) -> dict[int, str]:
    # Reversed, so that of two claims on one storage the first listed wins.
    holdings = reversed(workload.holdings(batch).items())
    return {address: part for part, tensors in holdings for address in storages(tensors, device)}
