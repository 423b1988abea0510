"""A result in MLflow's terms, within its limits."""

import base64
import re
import zlib
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sweep.results.disk.folder import digest
from sweep.results.quantities import quantities
from sweep.results.result import Result, flatten

Metric = tuple[str, float, int]
"""A name, a value and a step."""

_METRICS_PER_BATCH = 800
_PARAMS_PER_BATCH = 100
_KEY_LENGTH = 250
_VALUE_LENGTH = 6000
_TAG_LENGTH = 5000
_RESULT_TAG = "sweep.result_json."
_LARGEST_STEP = 2**62


def step_scale(x_values: list[float]) -> int:
    """MLflow's steps are integers: the smallest power of ten that makes these so."""
    for digits in range(12):
        scaled = [value * 10**digits for value in x_values]
        if all(abs(value - round(value)) <= 1e-9 * abs(value) for value in scaled):
            break
        if max(map(abs, scaled)) * 10 > _LARGEST_STEP:
            break
    return 10**digits


def point_metrics(result: Result, step: int) -> list[Metric]:
    samples = [
        (f"{name}.samples", value, index)
        for name, stats in result.sampled().items()
        for index, value in enumerate(stats.samples)
    ]
    return [(name, value, step) for name, value in result.metrics().items()] + samples


def curve_metrics(result: Result, step: int) -> list[Metric]:
    """Only what makes a curve worth a chart."""
    fields = {
        *result.sampled(),
        "unseen_bytes",
        "kv_cache_bytes",
        "missed_real_time_share",
        *(quantity.predicted_field for quantity in quantities()),
    }
    return [
        (name, value, step)
        for name, value in result.metrics().items()
        if name.partition(".")[0] in fields and not name.endswith(".n")
    ]


def qualifiers(result: Result) -> dict[str, str]:
    """Tags that say what the figures are of, and how far they can be trusted."""
    if result.status != "ok":
        return {}
    named = {"scope": result.scope, **result.qualifiers()}
    return {
        f"sweep.{name}": "true" if v is True else text(v, _TAG_LENGTH)
        for name, v in named.items()
        if v
    }


def result_tags(content: bytes) -> dict[str, str]:
    packed = base64.b64encode(zlib.compress(content)).decode()
    parts = (packed[at : at + _TAG_LENGTH] for at in range(0, len(packed), _TAG_LENGTH))
    return {f"{_RESULT_TAG}{index:04}": part for index, part in enumerate(parts)}


def result_in_tags(tags: dict[str, str]) -> bytes | None:
    packed = "".join(tags[key] for key in sorted(tags) if key.startswith(_RESULT_TAG))
    return zlib.decompressobj().decompress(base64.b64decode(packed), 2**26) if packed else None


def params(values: dict[str, Any]) -> dict[str, str]:
    safe: dict[str, str] = {}
    for key, value in flatten(values).items():
        if value is not None:
            name = re.sub(r"[^\w.\- ]|^\.", "_", key)[:_KEY_LENGTH]
            if name in safe or not name:
                name = f"{name[: _KEY_LENGTH - 7]}-{digest(key)[:6]}"
            safe[name] = text(value)
    return safe


def text(value: object, length: int = _VALUE_LENGTH) -> str:
    # PostgreSQL refuses NUL, and no store takes half of a surrogate pair.
    whole = str(value).replace("\0", "\\0").encode(errors="backslashreplace").decode()
    return whole if len(whole) <= length else f"{whole[: length - 3]}..."


def run_name(name: str) -> str:
    return text(name, _KEY_LENGTH)


def finished(result: Result) -> str:
    """Tells a result from an earlier or later one of the same point."""
    return result.environment.get("finished") or result.environment.get("started", "")


def finished_ms(result: Result) -> int:
    """Logged again with the same time, a metric is not a second entry."""
    try:
        return int(datetime.fromisoformat(finished(result)).timestamp() * 1000)
    except ValueError:
        return 0


def batches(metrics: list[Metric], texts: dict[str, str], when: int) -> Iterator[tuple[Any, Any]]:
    from mlflow import entities

    numbers = [entities.Metric(name, float(value), when, step) for name, value, step in metrics]
    words = [entities.Param(key, value) for key, value in texts.items()]
    while numbers or words:
        yield numbers[:_METRICS_PER_BATCH], words[:_PARAMS_PER_BATCH]
        numbers, words = numbers[_METRICS_PER_BATCH:], words[_PARAMS_PER_BATCH:]
