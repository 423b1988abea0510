"""The FLOPs of the operators that run. A multiply-add is two.

As is usual, only products of matrices count: linear layers, convolutions, attention and recurrent
layers. Attention counts in full, whatever its mask.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils.flop_counter import flop_registry

from sweep.runner.internals.dispatch import OperatorMode

# These make, move or look up values, and compute none.
_NO_ARITHMETIC = frozenset(
    """_local_scalar_dense _to_copy _unsafe_view arange cat clone constant_pad_nd copy embedding
    empty empty_like empty_strided fill flip full full_like gather index index_select lift_fresh
    masked_fill new_empty new_empty_strided new_full new_ones new_zeros ones ones_like
    reflection_pad1d reflection_pad2d repeat resize roll scalar_tensor select_backward set
    slice_backward squeeze stack transpose unsafe_split unsqueeze zero zeros zeros_like""".split()  # noqa: SIM905
)


def flops_of(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> int | None:
    """None for an operator with no formula."""
    packet = operator.overloadpacket
    if operator.namespace == "aten" and (formula := _FORMULAS.get(packet.__name__)):
        return formula(out, *args)
    if packet in flop_registry:
        return flop_registry[packet](*args, **kwargs, out_val=out)
    return None


class FlopCounter(OperatorMode):
    """Calls `counted` with the FLOPs of each operator that has a formula, and lists the rest."""

    def __init__(self, counted: Callable[[int], None]) -> None:
        super().__init__()
        self._counted = counted
        self.uncounted: Counter[str] = Counter()

    def call(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        out = operator(*args, **kwargs)
        name = operator.overloadpacket.__name__
        if (flops := flops_of(operator, args, kwargs, out)) is not None:
            self._counted(flops)
        elif not (operator.is_view or operator.namespace == "profiler"):
            self.uncounted.update({name.removesuffix("_")} - _NO_ARITHMETIC)
        return out


def _convolution(image: Tensor, weight: Tensor, out: Tensor, transposed: bool) -> int:
    return 2 * (image if transposed else out).numel() * weight.shape[1:].numel()


def _attention(out: Any, q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> int:
    return 2 * q.shape[:-1].numel() * k.shape[-2] * (q.shape[-1] + v.shape[-1])


def _attention_backward(out: Any, grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> int:
    # A fused kernel computes the scores again, besides the four products of the gradients.
    return 2 * q.shape[:-1].numel() * k.shape[-2] * (3 * q.shape[-1] + 2 * v.shape[-1])


def _lengths(batch: Tensor) -> list[int]:
    """Of a batch x length x width tensor, or of the nested one that a padded batch becomes."""
    if batch.is_nested:
        return [len(item) for item in batch.unbind()]
    return [batch.shape[1]] * batch.shape[0]


def _multi_head(out: Any, query: Tensor, key: Tensor, value: Tensor, width: int, *rest: Any) -> int:
    pairs = zip(_lengths(query), _lengths(key), strict=True)
    return sum(4 * width * (width * (asks + keys) + asks * keys) for asks, keys in pairs)


def _encoder_layer(out: Any, source: Tensor, width: int, *rest: Any) -> int:
    feed_forward = rest[12].numel() + rest[14].numel()
    attention = _multi_head(out, source, source, source, width)
    return attention + 2 * sum(_lengths(source)) * feed_forward


def _recurrent(steps: Tensor, weights: list[Tensor]) -> int:
    """Each weight matrix meets one vector at each step of each item."""
    return 2 * steps.shape[:-1].numel() * sum(w.numel() for w in weights if w.dim() == 2)


def _cudnn_recurrent(out: Any, steps: Tensor, weights: list[Tensor], each: int, *rest: Any) -> int:
    """Autocast gives biases two axes, so they are told by place: a layer's third and fourth."""
    biases = (2, 3) if each >= 4 else ()
    return _recurrent(steps, [w for n, w in enumerate(weights) if n % each not in biases])


# What torch's own registry lacks, and convolutions, whose backward it overcounts if grouped.
_FORMULAS: dict[str, Callable[..., int]] = {
    "mv": lambda out, matrix, *rest: 2 * matrix.numel(),
    "addmv": lambda out, bias, matrix, *rest: 2 * matrix.numel(),
    "dot": lambda out, vector, *rest: 2 * vector.numel(),
    "addbmm": lambda out, bias, a, b, *rest: 2 * a.numel() * b.shape[-1],
    "addmm_": lambda out, bias, a, b, *rest: 2 * a.numel() * b.shape[-1],
    "baddbmm_": lambda out, bias, a, b, *rest: 2 * a.numel() * b.shape[-1],
    "_addmm_activation": lambda out, bias, a, b, *rest: 2 * a.numel() * b.shape[-1],
    "convolution": lambda out, image, weight, *rest: _convolution(image, weight, out, rest[4]),
    "convolution_backward": lambda out, grad, image, weight, *rest: (
        sum(rest[7][:2]) * _convolution(image, weight, grad, rest[4])
    ),
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
    "_scaled_dot_product_attention_math_for_mps": _attention,
    "_native_multi_head_attention": _multi_head,
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "mkldnn_rnn_layer": lambda out, steps, *rest: _recurrent(steps, list(rest[:2])),
    "mkldnn_rnn_layer_backward": lambda out, steps, *rest: 2 * _recurrent(steps, list(rest[:2])),
    "_cudnn_rnn": _cudnn_recurrent,
    "_cudnn_rnn_backward": lambda *args: 2 * _cudnn_recurrent(*args),
    "_lstm_mps": lambda out, steps, state, weights, *rest: _recurrent(steps, weights),
}
