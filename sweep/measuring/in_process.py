"""`sweep.measure`: a module of the caller's, measured in place and left as it was found."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from sweep.config.schema.model import Model
from sweep.config.schema.point import Settings
from sweep.errors import SweepError, one_line
from sweep.measuring.model import measure_model, set_up
from sweep.measuring.passes import Explain
from sweep.results.explanation import Explanation
from sweep.results.provenance import provenance
from sweep.results.result import Result
from sweep.runner.devices import open_device
from sweep.runner.memory.oom import is_out_of_memory
from sweep.runner.tensors import size_of, tensors_in
from sweep.workloads.batch import Batch
from sweep.workloads.loaders.in_hand import in_hand
from sweep.workloads.model import Loss
from sweep.workloads.tasks.setup import Setup


def measure_module(
    module: nn.Module,
    inputs: Any,
    labels: Any,
    loss: Loss | None,
    config: Model,
    settings: Settings,
    explained: Callable[[Explanation], None] | None = None,
) -> Result:
    model = in_hand(module, loss)
    if isinstance(inputs, Mapping):
        given = Batch(kwargs=dict(inputs), labels=labels)
    else:
        given = Batch(inputs if type(inputs) is tuple else (inputs,), labels=labels)
    device = open_device(_device_of(module, given))
    environment = provenance()

    def fresh_batch() -> Batch:
        # Copies, so that a step which works in place spoils neither the caller's nor the next's.
        return given.map(lambda t: t.detach().clone().requires_grad_(t.requires_grad))

    with set_up(device, settings) as entered, _left_as_found(module, device.target):
        torch.default_generator.manual_seed(settings.seed)
        if device.target.type == "cuda":
            torch.cuda.default_generators[device.target.index].manual_seed(settings.seed)
        # Or a process's first measurement would count them, and no later one. Freeing them
        # instead would break any CUDA graph that the caller has captured.
        device.take_workspaces()
        own = size_of(tensors_in(module), device.target)
        foreign = max(0, device.counter.allocated() - own) if device.counter else 0
        try:
            result = measure_model(
                Setup(model, config, fresh_batch, settings, entered),
                foreign_bytes=foreign,
                further=[Explain(explained)] if explained else [],
            )
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            result = Result(status="oom", cause="allocation", reason=one_line(error))
    return replace(
        result,
        workload=model.describe() | {"inputs": given.shapes()},
        config=settings.plain(),
        environment=environment | entered.environment,
    )


def _device_of(module: nn.Module, batch: Batch) -> torch.device:
    devices = {tensor.device for tensor in (*module.parameters(), *module.buffers())}
    inputs = [tensor.device for tensor in tensors_in(batch.args, batch.kwargs)]
    # Only the first input need be there: packed sequences keep their lengths on the CPU.
    devices |= set(inputs[:1])
    if len(devices) > 1:
        raise SweepError(
            f"The module and its input are on {' and '.join(sorted(map(str, devices)))}. "
            "Move them to one device."
        )
    return devices.pop() if devices else torch.device("cpu")


@contextmanager
def _left_as_found(module: nn.Module, device: torch.device) -> Iterator[None]:
    modes = {inner: inner.training for inner in module.modules()}
    buffers = {inner: dict(inner._buffers) for inner in module.modules()}
    gradients = {parameter: parameter.grad for parameter in module.parameters()}
    # On the CPU, so that the copies take nothing from a GPU that is being measured.
    values = {
        tensor: tensor.detach().to("cpu", copy=True)
        for tensor in (*module.parameters(), *module.buffers())
        if not nn.parameter.is_lazy(tensor)
    }
    for parameter in gradients:
        parameter.grad = None
    gpus = [device] if device.type == "cuda" else []
    try:
        with torch.random.fork_rng(devices=gpus):
            yield
    finally:
        for tensor, value in values.items():
            if tensor.shape == value.shape:
                tensor.data.copy_(value)
            else:
                tensor.data = value.to(tensor.device)
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
        for inner, training in modes.items():
            inner.training = training
            inner._buffers.update(buffers[inner])
