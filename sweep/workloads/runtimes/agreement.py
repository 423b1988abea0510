"""Whether a runtime computes what the model does."""

import torch
from torch import Tensor

from sweep.errors import SweepError
from sweep.workloads.runtimes.base import Demands

# Rounding in fp32 gives about 1e-6, and in bf16 about 1e-2. Unrelated outputs give 1 or more.
_FP32, _HALF, _INT8 = 1e-3, 0.1, 0.25


class MismatchError(SweepError):
    def __init__(self, message: str, difference: float | None) -> None:
        super().__init__(message)
        self.difference = difference


def tolerance(demands: Demands, is_quantized: bool) -> float:
    if is_quantized:
        return _INT8
    return _FP32 if demands.precision == "fp32" else _HALF


def difference(found: list[Tensor], expected: list[Tensor]) -> float | None:
    """That of the worst output. None if their shapes differ, or where they are finite."""
    if [each.shape for each in found] != [each.shape for each in expected]:
        return None
    each = [_of_one(one.cpu(), other.cpu()) for one, other in zip(found, expected, strict=True)]
    return None if None in each else max(filter(None, each), default=0.0)


def _of_one(found: Tensor, expected: Tensor) -> float | None:
    """The norm of the gap over the larger of their norms. For integers, the share that differ."""
    if expected.is_complex():
        found, expected = (torch.view_as_real(t.to(torch.complex128)) for t in (found, expected))
    if not expected.is_floating_point():
        return int((found != expected).sum()) / max(1, expected.numel())
    finite = expected.isfinite()
    if not torch.equal(found.isfinite(), finite):
        return None
    ours, theirs = found[finite].double(), expected[finite].double()
    scale = max(float(ours.norm()), float(theirs.norm()))
    return float((ours - theirs).norm()) / scale if scale else 0.0
