"""What privacy costs: each private point against the same point without it."""

import json
from dataclasses import dataclass
from typing import Any

from sweep.config.schema.point import Control
from sweep.results.collection import Results
from sweep.results.result import Result, flatten


@dataclass(frozen=True)
class Factor:
    result: Result
    baseline: Result
    time: float
    """The ratio of median times."""
    memory: float | None
    """The ratio of peaks."""


def privacy_factors(results: Results) -> list[Factor]:
    """A `dp` layer is set against torch's own where the sweep has it, since that is the choice."""
    measured = {_key(flatten(r.config)): r for r in results if r.time_s}
    factors = []
    for result in measured.values():
        plain = flatten(result.config) | {"task.privacy": "none"}
        layer = plain.get("model.layer")
        native = plain | ({"model.layer": layer.removeprefix("dp")} if layer else {})
        baseline = measured.get(_key(native)) or measured.get(_key(plain))
        if baseline is None or baseline is result:
            continue
        assert result.time_s and baseline.time_s
        peak, base_peak = result.peak_memory_bytes, baseline.peak_memory_bytes
        memory = peak.max / base_peak.max if peak and base_peak else None
        if result.peak_is_lower_bound or baseline.peak_is_lower_bound:
            memory = None
        factors.append(
            Factor(result, baseline, result.time_s.median / baseline.time_s.median, memory)
        )
    return factors


def _key(config: dict[str, Any]) -> str:
    """Without the keys that a resumed sweep may have changed, or that an older result lacks."""
    kept = {
        key: value
        for key, value in config.items()
        if key.partition(".")[0] not in Control.model_fields
        and key not in ("model.label", "hardware.compute_capability")
        and value is not None
    }
    return json.dumps(kept, sort_keys=True)
