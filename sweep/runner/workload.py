"""What the loop asks of the thing that it measures."""

from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor

Mark = Callable[[str], None]
"""Called by a step as each of its phases ends: "forward", "backward" or "optimizer".

Under DistributedDataParallel, "buffer_sync" comes first.
"""


class Workload(Protocol):
    def prepare(self) -> Any:
        """Make a batch on the device. Not timed. Every call gives the same batch."""

    def step(self, batch: Any, mark: Mark) -> object:
        """The measured work. What it returns stays alive until the meters have stopped."""

    def is_warm(self) -> bool:
        """False while a step still has one-off work to do that no repeat may include."""

    def holdings(self, batch: Any) -> dict[str, list[Tensor]]:
        """The tensors that exist now, by the part of memory that they belong to."""

    def attached(self) -> list[Tensor]:
        """Every tensor that the model holds, whether or not it belongs to a part."""

    def incidents(self, output: object) -> list[str]:
        """What made the last step unlike a normal one, such as a loss that is not finite."""


def held_by(workload: Workload, batch: Any) -> list[Tensor]:
    """Every tensor that the workload and its batch hold between steps."""
    named = [tensor for tensors in workload.holdings(batch).values() for tensor in tensors]
    return named + workload.attached()
