"""Free-form tensors, with shapes written in terms of `batch` and `seq_len`."""

import ast
import operator
from typing import Any

import torch
from torch import Generator, Tensor

from sweep.config.schema.data import TensorData, TensorSpec
from sweep.errors import SweepError
from sweep.workloads.batch import Batch

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}


def tensors(data: TensorData, seq_len: float, batch_size: int, generator: Generator) -> Batch:
    if not data.args and not data.kwargs:
        raise SweepError(
            "data=tensors has no inputs. Add some, as in data.args=[batch,seq_len,80]."
        )

    def make(spec: Any) -> Any:
        is_tensor = isinstance(spec, TensorSpec)
        return random_tensor(spec, seq_len, batch_size, generator) if is_tensor else spec

    return Batch(tuple(map(make, data.args)), {k: make(spec) for k, spec in data.kwargs.items()})


def idle_keys(data: TensorData) -> list[str]:
    """Those of `seq_len` and `batch_size` that no shape depends on."""
    specs = [spec for spec in (*data.args, *data.kwargs.values()) if isinstance(spec, TensorSpec)]
    text = " ".join(str(size) for spec in specs for size in spec.shape)
    names = {"seq_len": "seq_len", "batch_size": "batch"}
    return [key for key, name in names.items() if name not in text]


def random_tensor(
    spec: TensorSpec, seq_len: float, batch_size: int, generator: Generator
) -> Tensor:
    names = {"batch": batch_size, "batch_size": batch_size, "seq_len": seq_len}
    dtype = getattr(torch, spec.dtype.lower().removeprefix("torch."), None)
    if not isinstance(dtype, torch.dtype):
        raise SweepError(f"'{spec.dtype}' is not a dtype. Use float32, int64, bool or the like.")
    shape = [_size(str(size), names) for size in spec.shape]
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, dtype=dtype, generator=generator)
    return torch.randint(spec.high, shape, generator=generator).to(dtype)


def _size(text: str, names: dict[str, float]) -> int:
    try:
        size = _evaluate(ast.parse(text.strip(), mode="eval").body, names)
    except (SyntaxError, KeyError, ZeroDivisionError):
        raise SweepError(
            f"Cannot read the size '{text}'. Use numbers, batch and seq_len, with + - * / and //."
        ) from None
    if size < 1 or abs(size - round(size)) > 1e-6:
        raise SweepError(
            f"The size '{text}' is {size:g} at seq_len={names['seq_len']}. "
            "Change it, or seq_len, so that it is a whole number above 0."
        )
    return round(size)


def _evaluate(node: ast.expr, names: dict[str, float]) -> float:
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Name(name):
            return names[name]
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_evaluate(left, names), _evaluate(right, names))
    raise SyntaxError
