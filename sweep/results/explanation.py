"""One step, split by module: the record that `explain` makes, and the rows of its table."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from sweep.errors import SweepError, one_line
from sweep.results.result import FORMAT_VERSION

AMOUNTS = ("trainable", "frozen", "flops", "time_s", "kept_bytes", "peak_bytes", "allocated_bytes")
_ROWS_BY_DEFAULT = 45

Kind = TypeVar("Kind", bound="Explanation")


@dataclass
class Layer:
    """In `Explanation.layers` an amount is the module's own. In `rows` it includes its children."""

    path: tuple[str, ...]
    """The names from the root down, and so empty for the root."""
    kind: str
    calls: int = 0
    output_shapes: list[str] = field(default_factory=list)
    trainable: int = 0
    frozen: int = 0
    flops: int | None = None
    """None if none of its operators has a formula."""
    time_s: float | None = None
    kept_bytes: int | None = None
    """Saved for the backward pass, parameters aside. None where no graph is kept."""
    peak_bytes: int | None = None
    """Alive at the peak of the whole step: weights, gradients and optimiser state included."""
    allocated_bytes: int | None = None
    """All the results of its operators, freed or not. Their scratch space is left out."""
    copies: int = 1
    """How many numbered siblings a folded row stands for."""

    @property
    def name(self) -> str:
        return ".".join(self.path) or self.kind

    def add(self, other: "Layer") -> None:
        for amount in AMOUNTS:
            if (value := getattr(other, amount)) is not None:
                setattr(self, amount, (getattr(self, amount) or 0) + value)


@dataclass
class Explanation:
    layers: list[Layer]
    """Depth first, from the root."""
    outside: Layer
    """The loss and the optimiser's step, which are no module's."""
    uncounted_operators: dict[str, int]
    """The calls of each operator that computes, but has no formula for its FLOPs."""
    static_estimate_bytes: int
    measured_time_s: float
    measured_peak_bytes: int | None
    """These two are from the ordinary passes, with nothing watching the modules."""
    rest_bytes: dict[str, int] = field(default_factory=dict)
    """The part of the measured peak that is no module's."""
    memory: list[tuple[float, int]] = field(default_factory=list)
    """The seconds since the metered step began, and the bytes held from then on."""
    turns: list[tuple[float, int | None]] = field(default_factory=list)
    """On the same clock: from when on each layer, by index, was the one running."""
    uncounted_products: list[str] = field(default_factory=list)
    """What may multiply matrices, and is not counted. The FLOPs are then a lower bound."""
    peak_is_lower_bound: bool = False
    scope: str = ""
    phases: list[tuple[float, str]] = field(default_factory=list)
    """On the clock of `memory`: when each phase of the step ended, and its name."""

    @property
    def total_flops(self) -> int | None:
        known = [each.flops for each in (*self.layers, self.outside) if each.flops is not None]
        return sum(known) if known else None

    def rows(self, depth: int | None = None, fold: bool = False) -> list[Layer]:
        """The modules that ran or hold weights. With `fold`, numbered siblings are one row."""
        own = self.folded() if fold else self.layers
        totals = {layer.path: replace(layer) for layer in own}
        ran = {layer.path[:n] for layer in own if layer.calls for n in range(len(layer.path) + 1)}
        for layer in own:
            for length in range(len(layer.path)):
                totals[layer.path[:length]].add(layer)
        return [
            row
            for row in totals.values()
            if (depth is None or len(row.path) <= depth)
            and (row.path in ran or row.trainable or row.frozen or not row.path)
        ]

    def folded(self) -> list[Layer]:
        """Own amounts, with numbered siblings that are alike summed under the name `*`."""
        below: dict[tuple[str, ...], list[tuple[Any, ...]]] = {l.path: [] for l in self.layers}  # noqa: E741
        for layer in self.layers:
            for length in range(len(layer.path) + 1):
                below[layer.path[:length]].append((layer.path[length:], layer.kind))
        numbered = [path for path in below if path and path[-1].isdigit()]
        shapes = {parent: set[Any]() for parent in (path[:-1] for path in numbered)}
        for path in numbered:
            shapes[path[:-1]].add(tuple(below[path]))
        counts = Counter(path[:-1] for path in numbered)
        alike = {p for p, kinds in shapes.items() if len(kinds) == 1 and counts[p] > 1}
        merged: dict[tuple[str, ...], Layer] = {}
        for layer in self.layers:
            names = enumerate(layer.path)
            path = tuple("*" if layer.path[:n] in alike and a.isdigit() else a for n, a in names)
            if row := merged.get(path):
                row.add(layer)
                row.calls, row.copies = row.calls + layer.calls, row.copies + 1
                if row.output_shapes != layer.output_shapes:
                    row.output_shapes = ["various"]
            else:
                merged[path] = replace(layer, path=path)
        return list(merged.values())

    def depth_that_fits(self, fold: bool) -> int:
        depths = sorted(len(row.path) for row in self.rows(fold=fold))
        return max(1, depths[_ROWS_BY_DEFAULT] - 1 if depths[_ROWS_BY_DEFAULT:] else depths[-1])

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def read(cls: type[Kind], file: Path) -> Kind:
        from pydantic import TypeAdapter

        try:
            read = TypeAdapter(cls).validate_json(file.read_bytes())
            read.rows(fold=True)[0]  # which needs a root, and each layer's parents
            return read
        except (OSError, ValueError, LookupError) as error:
            raise SweepError(
                f"Cannot read {file} ({one_line(error)}). Move it away, or explain it again."
            ) from None
