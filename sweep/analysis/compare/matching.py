"""Decides which point is to be compared with which."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sweep.config.schema.point import Control
from sweep.errors import SweepError, suggest
from sweep.results.collection import Results
from sweep.results.result import Result, flatten

# The key that stands for the choice in a group.
_GROUPS = {
    "model": "model.label",
    "task": "task.name",
    "data": "data.kind",
    "hardware": "hardware.device",
}


@dataclass(frozen=True)
class Pairing:
    a: str
    b: str
    pairs: list[tuple[Result, Result]]
    unmatched: int = 0
    """Points of either side with no partner."""
    lost: int = 0
    """Those of them that are A's."""


def side_by_side(a: Sequence[Result], b: Sequence[Result]) -> list[Pairing]:
    """Curves pair up by name; failing that, by the name less the model; or with A's only one."""
    ours, theirs = _curves(a), _curves(b)
    names = [(name, name) for name in ours if name in theirs]
    if not names and len(ours) == 1:
        names = [(next(iter(ours)), name) for name in theirs]
    if not names:
        rests = {_less_model(curve): name for name, curve in ours.items()}
        if len(rests) == len(ours):
            names = [(rests[r], n) for n, c in theirs.items() if (r := _less_model(c)) in rests]
    pairings = [along_x(first, ours[first], second, theirs[second]) for first, second in names]
    if not any(pairing.pairs for pairing in pairings):
        raise SweepError(
            f"No point of A ({_listed(ours)}) matches one of B ({_listed(theirs)}). "
            "Measure both at the same lengths, along the same x."
        )
    left_out = [Pairing(name, "", [], len(ours[name])) for name in ours.keys() - dict(names).keys()]
    paired = {second for _, second in names}
    return (
        pairings
        + left_out
        + [Pairing("", n, [], len(theirs[n])) for n in theirs if n not in paired]
    )


def _less_model(curve: list[Result]) -> str:
    assert curve[0].curve
    return json.dumps([curve[0].source, curve[0].curve.swept], sort_keys=True)


def along_x(a: str, ours: list[Result], b: str, theirs: list[Result]) -> Pairing:
    by_x = {_x(result): result for result in ours}
    pairs = [(by_x[_x(result)], result) for result in theirs if _x(result) in by_x]
    lost = len(ours) - len(pairs)
    return Pairing(a, b, pairs, lost + len(theirs) - len(pairs), lost)


def against_baseline(results: Sequence[Result], conditions: list[str]) -> list[Pairing]:
    """Each other point against the baseline's point that is the same in all else."""
    placed = [(name, r, flatten(r.config)) for name, c in _curves(results).items() for r in c]
    is_baseline = baseline_test([config for *_, config in placed], conditions)
    keys = [condition.partition("=")[0] for condition in conditions]
    free = [*Control.model_fields, *keys, "rounds", "explain"]
    if "model" in keys:
        free.append("data")  # A model brings its own.

    def rest(config: dict[str, Any]) -> str:
        fixed = {
            k: v for k, v in config.items() if k not in free and k.partition(".")[0] not in free
        }
        return json.dumps({k: v for k, v in fixed.items() if v is not None}, sort_keys=True)

    def title(name: str, result: Result) -> str:
        x, value = _x(result)
        return f"{name} {x}={value}" if x in keys else name

    bases: dict[str, list[tuple[str, Result, dict[str, Any]]]] = {}
    for each in placed:
        if is_baseline(each[2]):
            bases.setdefault(rest(each[2]), []).append(each)
    found: dict[tuple[str, str], list[tuple[Result, Result]]] = {}
    alone: dict[str, int] = {}
    for name, result, config in placed:
        if is_baseline(config):
            continue
        if alike := bases.get(rest(config)):
            base = max(alike, key=lambda each: sum(config.get(k) == v for k, v in each[2].items()))
            found.setdefault((title(*base[:2]), title(name, result)), []).append((base[1], result))
        else:
            alone[name] = alone.get(name, 0) + 1
    if not found:
        raise SweepError(
            "No point has a partner in the baseline. Measure both at the same lengths."
        )
    sizes = Counter(title(name, result) for each in bases.values() for name, result, _ in each)
    paired = []
    for (a, b), pairs in found.items():
        lost = max(0, sizes[a] - len(pairs))
        paired.append(Pairing(a, b, pairs, alone.pop(b, 0) + lost, lost))
    return paired + [Pairing("", name, [], count) for name, count in alone.items()]


def baseline_test(
    configs: list[dict[str, Any]], conditions: list[str]
) -> Callable[[dict[str, Any]], bool]:
    """Tells the flat configs that meet every `key=value`. Some must, and some must not."""
    wanted = {}
    for condition in conditions:
        typed, equals, value = condition.partition("=")
        key = _GROUPS.get(typed, typed)
        known = {name for config in configs for name in config}
        if not equals or key not in known:
            raise SweepError(
                f"--baseline {condition} is not a key=value of this sweep. {suggest(typed, known)}"
            )
        values = {_word(config.get(key)) for config in configs}
        if _word(value) not in values:
            raise SweepError(f"No point has {condition}. {suggest(value, values)}")
        wanted[key] = _word(value)

    def test(config: dict[str, Any]) -> bool:
        return all(_word(config.get(key)) == value for key, value in wanted.items())

    if len(set(map(test, configs))) < 2:
        raise SweepError(f"{' '.join(conditions)} leaves nothing to compare. Sweep that key.")
    return test


def _word(value: object) -> str:
    try:
        return f"{float(str(value)):.15g}"
    except ValueError:
        return "null" if value is None else str(value).lower()


def _x(result: Result) -> tuple[str, float]:
    assert result.curve
    return result.curve.x, result.curve.x_value


def _curves(results: Sequence[Result]) -> dict[str, list[Result]]:
    curves = Results(results).curves()
    if not curves:
        raise SweepError(
            "These results are not from a sweep. Use those of sweep.run or sweep.load."
        )
    for title, curve in curves.items():
        assert curve[0].curve
        name = curve[0].curve.name
        if len(set(map(_x, curve))) < len(curve) or f"{title} [2]" in curves:
            raise SweepError(f"{name} was measured more than once here. Give one sweep's folder.")
    return curves


def _listed(curves: dict[str, list[Result]]) -> str:
    spans = (
        f"{name}, {_x(c[0])[0]} from {_x(c[0])[1]} to {_x(c[-1])[1]}" for name, c in curves.items()
    )
    return "; ".join(list(spans)[:3])
