"""Counts that owe nothing to sweep: the library's parameters, and torch's own FLOP counter."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import flop_counter

aten = torch.ops.aten


def _fused(q: Any, k: Any, v: Any, *rest: Any, **more: Any) -> int:
    return flop_counter.sdpa_flop_count(q, *([*q[:2], *t[2:]] for t in (k, v)))


def _fused_backward(grad: Any, q: Any, k: Any, v: Any, *rest: Any, **more: Any) -> int:
    return flop_counter.sdpa_backward_flop_count(grad, q, *([*q[:2], *t[2:]] for t in (k, v)))


def _convolution_backward(grad: Any, image: Any, weight: Any, *rest: Any, **more: Any) -> int:
    transposed, wanted = rest[4], rest[7]
    return sum(wanted[:2]) * flop_counter.conv_flop_count(image, weight, grad, transposed)


# torch's counter gives 0 for the CPU's fused attention, and overcounts a grouped convolution's
# backward pass. These are its own formulas for CUDA's attention and for the forward pass.
_MENDED = {
    aten._scaled_dot_product_flash_attention_for_cpu: _fused,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: _fused_backward,
    aten.convolution_backward: _convolution_backward,
}


def flops(module: nn.Module, call: Callable[[], Tensor], trains: bool) -> int:
    module.train(trains)
    counter = flop_counter.FlopCounterMode(display=False, custom_mapping=_MENDED)
    with counter, torch.set_grad_enabled(True):  # Without a graph, torch would fuse whole layers.
        output = call()
        if trains:
            output.sum().backward()
    return counter.get_total_flops()


def counts(name: str, folder: str, shapes: list[str], trains: bool) -> tuple[int, int]:
    """Parameters and FLOPs of one of architectures.py, on inputs of these shapes."""
    inputs = []
    for text in shapes:
        kind, _, sizes = text.rstrip("]").partition("[")
        inputs.append(torch.ones([*map(int, sizes.split(","))], dtype=getattr(torch, kind)))
    library, _, kind = name.partition(":")
    if kind:
        import timm
        import torchvision

        make = timm.create_model if library == "timm" else torchvision.models.get_model
        net = make(kind, num_classes=10)
        total = sum(weight.numel() for weight in net.parameters())
        return total, flops(net, lambda: net(*inputs), trains)

    import transformers

    config = transformers.AutoConfig.from_pretrained(f"{folder}/{name}")
    for key in ("layerdrop", "encoder_layerdrop"):
        setattr(config, key, 0.0)
    config._experts_implementation = "eager"  # a loop of plain products, which torch can count
    whole = getattr(transformers, config.architectures[0])(config)
    net = whole.get_encoder() if config.is_encoder_decoder else whole
    return net.num_parameters(), flops(net, lambda: net(*inputs)[0], trains)
