"""Puts together the scope of a model's figures."""

from collections import Counter
from dataclasses import replace

from torch import nn

from sweep.results.result import Result
from sweep.results.scope import Scope, precision_words
from sweep.runner.tensors import type_name
from sweep.workloads.model import GENERIC_LOSS, LoadedModel

# Autocast keeps some small products in fp32 on purpose.
_STRAY_SHARE = 0.10


def scope_of(model: LoadedModel, precision: str) -> Scope:
    """Whole once the task has been built."""
    facts, stand_ins = model.facts, list(model.stand_ins)
    if facts.get("loss") == GENERIC_LOSS:
        stand_ins.append("the loss is a stand-in")
    if (own := facts.get("recipe_precision", precision)) != precision:
        stand_ins.append(f"the recipe's own precision, {own}, was not used")
    optimizer = dict(facts.get("optimizer", {}))
    if optimizer and facts.get("recipe_has_optimizer"):
        stand_ins.append("the optimiser is a stand-in for the recipe's own")
    name, args = optimizer.pop("name", None), ", ".join(f"{k}={v}" for k, v in optimizer.items())
    return Scope(
        timed=facts.get("timed", []),
        untimed=facts.get("untimed", []),
        left_out=facts.get("left_out", []),
        precision=precision_words(precision),
        weights=", ".join(filter(None, [facts.get("weights"), _types(model)])) or None,
        loss=facts.get("loss", "").removeprefix("generic: ") or None,
        optimizer=f"{name} ({args})" if args else name,
        stand_ins=stand_ins,
    )


def with_precision(result: Result, asked: str, by_type: Counter[str]) -> Result:
    """Says so if the FLOPs, which are given by type, were not in the type that was asked for."""
    total = by_type.total()
    if by_type[asked] >= (1 - _STRAY_SHARE) * total:
        return result
    assert result.scope
    shares = {name: flops / total for name, flops in by_type.most_common() if flops}
    ran = " and ".join(f"{share:.0%} in {name}" for name, share in shares.items())
    precision, environment = (
        f"{result.scope.precision}, with matrix products {ran}",
        dict[str, str](),
    )
    if shares[most := next(iter(shares))] >= 1 - _STRAY_SHARE:
        precision = f"{most}, which the model chose"
        environment = {"precision": most, "precision_reason": f"the model computes in {most}"}
    return replace(
        result,
        scope=replace(result.scope, precision=precision),
        environment=result.environment | environment,
        warnings=[*result.warnings, f"The precision is not {asked}: matrix products ran {ran}."],
    )


def _types(model: LoadedModel) -> str:
    counts: Counter[str] = Counter()
    for weight in model.parameters():
        if not nn.parameter.is_lazy(weight):
            is_wrapper = hasattr(weight, "__tensor_flatten__")
            counts[type(weight).__name__ if is_wrapper else type_name(weight.dtype)] += (
                weight.numel()
            )
    return " and ".join(
        name for name, count in counts.most_common() if count > counts.total() / 100
    )
