"""Replays a traced step through the allocator, pass after pass, and says whether it fits."""

import math
from dataclasses import dataclass
from typing import Literal

from sweep.prediction.card.allocator import Allocator, Chunk, ExpandableAllocator, FullError

# The allocator's cache has settled by then, and so has the optimiser.
_PASSES = 4
# What is only guessed may be nothing, or twice the guess.
_GUESSES = (1, 0, 2)


@dataclass(frozen=True)
class Life:
    """Of one block, in the ticks of its trace."""

    size: int
    born: float
    died: float = math.inf
    lasts: bool = False
    """Whether it is made once, like a weight or a workspace, and not in each pass."""
    is_guess: bool = False


@dataclass(frozen=True)
class Replayed:
    allocated: int
    reserved: int


@dataclass(frozen=True)
class Step:
    lives: list[Life]
    start: float
    """The tick at which the untimed stages have ended."""
    is_expandable: bool = False

    def replay(self, limit: int | None, guesses: float = 1) -> Replayed | None:
        """None if it runs out of memory. `guesses` scales what is only guessed."""
        allocator = (ExpandableAllocator if self.is_expandable else Allocator)(limit)
        # A block is born before it dies, even within one tick, and the peak is reset after both.
        events = [(life.born, 0, n) for n, life in enumerate(self.lives)]
        events += [(life.died, 1, n) for n, life in enumerate(self.lives) if life.died < math.inf]
        events = sorted([*events, (self.start, 2, -1)])
        held: dict[int, Chunk] = {}
        try:
            for _ in range(_PASSES):
                for number in [n for n in held if not self.lives[n].lasts]:
                    allocator.free(held.pop(number))
                for _, kind, number in events:
                    if kind == 2:
                        allocator.peak_allocated = allocator.allocated
                    elif kind == 1 and number in held:
                        allocator.free(held.pop(number))
                    elif kind == 0 and number not in held:
                        life = self.lives[number]
                        if size := int(life.size * (guesses if life.is_guess else 1)):
                            held[number] = allocator.allocate(size)
        except FullError:
            return None
        return Replayed(allocator.peak_allocated, allocator.peak_reserved)

    def verdict(self, limit: int, margin: int) -> Literal["yes", "marginal", "no"]:
        """`margin` is how much less than `limit` the card may turn out to have."""
        # Each is tried, since a larger workspace can leave a cache that suits the step better.
        if all(self.replay(limit - margin, scale) for scale in _GUESSES):
            return "yes"
        return "marginal" if any(self.replay(limit, scale) for scale in _GUESSES) else "no"
