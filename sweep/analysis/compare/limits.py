"""The bounds of `--fail-above`: `5%`, `time=10%,memory=1%`, or both, as in `5%,memory=1%`."""

import re
from dataclasses import dataclass, field

from sweep.analysis.compare.figures import FLOPS, PREDICTED_TIME, figures
from sweep.errors import SweepError, suggest
from sweep.results.quantities import LATENCIES, MEMORY, TIME, Quantity


@dataclass(frozen=True)
class Limits:
    """Each is a fraction, such as 0.05."""

    default: float | None = None
    named: dict[str, float] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str, flag: str) -> "Limits":
        known = [name for name in figures() if name != PREDICTED_TIME.name]
        bounds: dict[str, float] = {}
        for part in text.split(","):
            found = re.fullmatch(r"(?:(\w+) *= *)?(\d+\.?\d*|\.\d+) ?%", part.strip())
            if not found or (name := (found[1] or "").lower()) in bounds:
                raise SweepError(
                    f"{flag} {text} is not a percentage, or one for each quantity. "
                    "Write it as in 5%, or as in time=10%,memory=1%."
                )
            if name and name not in known:
                raise SweepError(f"{flag} cannot bound {name!r}. {suggest(name, known)}")
            bounds[name] = float(found[2]) / 100
        return cls(bounds.pop("", None), bounds)

    def of(self, quantity: Quantity, is_predicted: bool) -> float | None:
        """None if the quantity is not held."""
        if quantity is PREDICTED_TIME or (is_predicted and quantity in (TIME, *LATENCIES)):
            return None
        if quantity.name in self.named:
            return self.named[quantity.name]
        # A slower first token can hide in the time of a long output. And FLOPs are all that a
        # prediction knows for certain about time.
        if quantity in LATENCIES or (quantity is FLOPS and is_predicted):
            return self.named.get(TIME.name, self.default)
        return self.default if quantity in (TIME, MEMORY) or quantity.is_gated else None
