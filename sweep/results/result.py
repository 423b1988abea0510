"""The record of one point. docs/results.md describes each field."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, get_args

from sweep.errors import SweepError
from sweep.results.redact import redact
from sweep.results.stats import Stats

FORMAT_VERSION = 1

Status = Literal["ok", "oom", "timeout", "error", "skipped"]
Source = Literal["measured", "predicted"]


@dataclass(frozen=True)
class Parameters:
    """Counts for the timed stages. Tied weights count once."""

    total: int
    trainable: int
    frozen: int


@dataclass(frozen=True)
class Place:
    """Where a point lies in its sweep."""

    name: str
    """The name of its curve."""
    x: str
    """The config key along which the curve runs."""
    x_value: int | float
    index: int
    """Its position in the order of measuring."""
    id: str | None = None
    """Shared by points of one sweep with the same config, model source and environment."""


@dataclass(frozen=True)
class Result:
    """What was measured at one point. What was not measured is None here and absent on disk."""

    status: Status
    format_version: int = FORMAT_VERSION
    source: Source = "measured"
    reason: str | None = None
    warnings: list[str] = field(default_factory=list)
    curve: Place | None = None
    time_s: Stats | None = None
    time_rounds_s: Stats | None = None
    """The median time in each round, if the point was to have several."""
    time_parts_s: dict[str, Stats] | None = None
    steps_per_sample: int | None = None
    peak_memory_bytes: Stats | None = None
    memory_method: Literal["timed_repeats", "separate_passes"] | None = None
    memory_parts_bytes: dict[str, int] | None = None
    rank_peak_memory_bytes: dict[str, int] | None = None
    predicted_peak_memory_bytes: int | None = None
    """Never in `peak_memory_bytes`, so that nothing can take it for a measurement."""
    predicted_memory_parts_bytes: dict[str, int] | None = None
    flops: int | None = None
    static_estimate_bytes: int | None = None
    gradients_bytes: int | None = None
    per_sample_gradients_bytes: int | None = None
    optimizer_state_bytes: int | None = None
    peak_reserved_bytes: int | None = None
    process_peak_rss_bytes: int | None = None
    parameters: Parameters | None = None
    throughput_per_s: dict[str, float] | None = None
    real_time_factor: float | None = None
    build_s: float | None = None
    first_pass_s: float | None = None
    compile_s: float | None = None
    incidents: dict[str, list[int]] | None = None
    workload: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """The contents of result.json."""
        record: dict[str, Any] = redact(asdict(self, dict_factory=without_none))
        return record

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> "Result":
        if record["format_version"] > FORMAT_VERSION:
            raise SweepError(
                f"it has format_version {record['format_version']}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade sweep."
            )
        if record["status"] not in get_args(Status):
            raise ValueError(f"unknown status {record['status']!r}")
        known = {f.name: record[f.name] for f in fields(cls) if record.get(f.name) is not None}
        for name, read in _READERS.items():
            if name in known:
                known[name] = read(known[name])
        return cls(**known)

    def metrics(self) -> dict[str, float]:
        """Every measured number but the samples, by the name that CSV files and MLflow use."""
        flat: dict[str, float] = {}
        for name in _METRICS:
            value = getattr(self, name)
            flat |= _numbers(name, asdict(value) if isinstance(value, Parameters) else value)
        return flat

    @property
    def failed(self) -> bool:
        """Running out of memory is an answer, and a skip was meant. These are neither."""
        return self.status in ("error", "timeout")

    @property
    def awaits_rounds(self) -> bool:
        return bool(self.time_rounds_s and self.time_rounds_s.n < self.config.get("rounds", 1))

    @property
    def peak_bytes(self) -> float | None:
        """The measured peak, or the predicted one. Whoever shows it must show `source` too."""
        measured = self.peak_memory_bytes
        return measured.max if measured else self.predicted_peak_memory_bytes

    def paired_peaks(self) -> list[float]:
        """A peak for each timed repeat: its own, or else the largest of the memory passes."""
        if self.time_s is None or self.peak_memory_bytes is None:
            return []
        if self.memory_method == "timed_repeats":
            return list(self.peak_memory_bytes.samples)
        return [self.peak_memory_bytes.max] * self.time_s.n


def flatten(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def _numbers(name: str, value: Any) -> dict[str, float]:
    if isinstance(value, Stats):
        value = {"n": value.n, **value.summary()}
    if not isinstance(value, dict):
        return {} if value is None else {name: value}
    return {
        k: v for key, inner in value.items() for k, v in _numbers(f"{name}.{key}", inner).items()
    }


def without_none(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in items if value is not None}


def _stats(record: dict[str, Any]) -> Stats:
    return Stats.of(record["samples"])


_READERS: dict[str, Any] = {
    "curve": lambda record: Place(**record),
    "parameters": lambda record: Parameters(**record),
    "time_s": _stats,
    "time_rounds_s": _stats,
    "peak_memory_bytes": _stats,
    "time_parts_s": lambda record: {name: _stats(part) for name, part in record.items()},
}

_METRICS = (
    "time_s",
    "peak_memory_bytes",
    "time_parts_s",
    "memory_parts_bytes",
    "time_rounds_s",
    "rank_peak_memory_bytes",
    "predicted_peak_memory_bytes",
    "predicted_memory_parts_bytes",
    "flops",
    "static_estimate_bytes",
    "steps_per_sample",
    "gradients_bytes",
    "per_sample_gradients_bytes",
    "optimizer_state_bytes",
    "peak_reserved_bytes",
    "process_peak_rss_bytes",
    "parameters",
    "throughput_per_s",
    "real_time_factor",
    "build_s",
    "first_pass_s",
    "compile_s",
)
