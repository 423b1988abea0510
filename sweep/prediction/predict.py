"""Traces one point."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from sweep.config.schema.point import Point
from sweep.errors import UnsupportedError
from sweep.prediction.backward import Backward
from sweep.prediction.fake import fake_tensors
from sweep.prediction.scratch import scratch_bytes
from sweep.prediction.target import Target
from sweep.profiling.flops import FlopCounter
from sweep.results.result import Result
from sweep.runner.conditions import Conditions, autocast_for
from sweep.runner.internals.dispatch import StorageWatch, storage_key
from sweep.runner.memory.ledger import Ledger, Peak
from sweep.runner.memory.traced import BEFORE_THE_STEP
from sweep.runner.tensors import dense_pieces
from sweep.runner.workload import Phase, Workload
from sweep.workloads.assembly import assemble
from sweep.workloads.feed import Feed
from sweep.workloads.loaders import load_model
from sweep.workloads.loaders.unfilled import NoRandomFill
from sweep.workloads.tasks.setup import Setup
from sweep.workloads.transforms.layerdrop import without_layerdrop

_SCRATCH = -1
"""The address in the ledger of the running operator's scratch space."""


@contextmanager
def tracing_on(point: Point) -> Iterator[Target]:
    target = Target.of(point.hardware)
    with target.standing_in(), fake_tensors():
        yield target


def predict(point: Point) -> Result:
    _check(point)
    torch.manual_seed(point.seed)
    with tracing_on(point) as target, ExitStack() as stack:
        with NoRandomFill():
            model = load_model(point.model)
        target.place(model.module, model.untimed)
        feed, backward = Feed(point, model), Backward()
        stack.enter_context(without_layerdrop(model.module))
        stack.enter_context(torch.set_grad_enabled(point.task.training))
        stack.enter_context(backward.saving())
        # As fp32, so that there is no gradient scaler. It holds nothing, and it reads values.
        conditions = Conditions(target, "fp32", autocast_for(target, target.precision), {}, [])
        make_batch = partial(feed.batch, target.target)
        settings = target.adjust(point)
        workload = assemble(
            Setup(model, point.model, make_batch, settings, conditions, point.batch_size)
        )
        if workload.run_backward:
            workload.run_backward = backward
        flops: list[int] = []
        peak, inputs, kernels = _trace(workload, target, point.include_prepare, flops.append)
    model.notes.append(f"The prediction leaves out {target.left_out}.")
    if kernels:
        model.notes.append(f"It assumes {' and '.join(kernels)} for fused attention.")
    return Result(
        status="ok",
        source="predicted",
        warnings=feed.warnings(),
        predicted_peak_memory_bytes=peak.total,
        predicted_memory_parts_bytes=peak.parts,
        flops=sum(flops) if flops else None,
        parameters=model.count_parameters(),
        workload=model.describe() | feed.facts() | {"inputs": inputs},
        environment=target.environment(),
    )


def _check(point: Point) -> None:
    unknowable = {
        "hardware.compile": point.hardware.compile,
        "hardware.devices": point.hardware.devices > 1,
        "task.privacy": point.task.privacy != "none",
        f"model={point.model.loader}": not point.model.traceable,
    }
    for key in filter(unknowable.get, unknowable):
        raise UnsupportedError(f"A trace cannot follow {key}. Leave it out, or measure the point.")


class _Watch(StorageWatch):
    """Also counts what is known of the scratch space of operators."""

    def __init__(self, target: Target, ledger: Ledger) -> None:
        super().__init__(
            target.target,
            lambda key, size: ledger.allocate(key, target.block_bytes(size)),
            ledger.free,
        )
        self._ledger = ledger
        self.attention_kernels: dict[str, None] = {}

    def call(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        output = super().call(operator, args, kwargs)
        name = operator.overloadpacket.__name__
        if name.startswith("_scaled_dot_product") and not name.endswith("backward"):
            self.attention_kernels[name] = None
        if size := scratch_bytes(name, args, output):
            self._ledger.allocate(_SCRATCH, size)
            self._ledger.free(_SCRATCH)
        return output


def _trace(
    workload: Workload, target: Target, include_prepare: bool, counted: Callable[[int], None]
) -> tuple[Peak, list[str], list[str]]:
    """The step's peak, its inputs' shapes and its attention kernels."""
    ledger = Ledger()
    watch = _Watch(target, ledger)

    def end(phase: Phase) -> None:
        parts = {
            storage_key(tensor.untyped_storage()): part
            for part, tensors in reversed(workload.holdings(batch).items())
            for tensor in dense_pieces(tensors, target.target)
        }
        ledger.end_phase(phase, parts)

    batch = None if include_prepare else workload.prepare()
    watch.adopt(workload.held(batch))
    with watch:
        batch = batch or workload.prepare()
        end(BEFORE_THE_STEP)
        with FlopCounter(counted):
            output = workload.step(batch, lambda name: end(workload.phase(name)))
    end(Phase())
    del output
    # This was a first step, which makes the optimiser's state. Any later one starts with it.
    ledger.backdate("optimizer")
    return ledger.peak(workload.parts), batch.shapes(), list(watch.attention_kernels)
