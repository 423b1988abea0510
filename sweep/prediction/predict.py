"""Traces one point."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from sweep.config.schema.point import Point
from sweep.errors import SweepError, UnsupportedError
from sweep.prediction.backward import Backward
from sweep.prediction.fake import as_in_a_real_run, fake_tensors
from sweep.prediction.scratch import scratch_bytes
from sweep.prediction.target import Target
from sweep.prediction.trials import Call, try_near_the_peak
from sweep.profiling.flops import FlopCounter, flops_of
from sweep.results.result import Result
from sweep.runner.conditions import Conditions, autocast_for
from sweep.runner.internals.dispatch import StorageWatch, storage_key
from sweep.runner.memory.audit import bound_warning, runtimes
from sweep.runner.memory.ledger import Ledger
from sweep.runner.memory.traced import BEFORE_THE_STEP
from sweep.runner.tensors import dense_pieces
from sweep.runner.workload import Phase, Workload
from sweep.workloads.assembly import assemble
from sweep.workloads.feed import Feed
from sweep.workloads.loaders import load_model
from sweep.workloads.loaders.unfilled import NoRandomFill
from sweep.workloads.scoping import scope_of, with_precision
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
        stack.enter_context(as_in_a_real_run(model.module))
        target.place(model.module, model.untimed)
        feed, backward = Feed(point, model), Backward()
        drops_layers = stack.enter_context(
            without_layerdrop(model, point.model, point.task.training)
        )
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
        watch, flops = _Watch(target), FlopCounter()
        inputs = _trace(workload, watch, flops, point.include_prepare)
    warnings = [*feed.warnings(), *target.warnings]
    with target.threads():
        if untried := try_near_the_peak(watch.calls, watch.ledger):
            warnings.append(
                f"The peak may be over 5% off: {', '.join(untried)} ran near it, with inputs too "
                "large to try alone for their scratch space. Measure a point to be sure."
            )
    if drops_layers and point.task.training:
        warnings.append("Layer-drop is on, so this is the peak of one random pass.")
    model.notes.append(f"The prediction leaves out {target.left_out}.")
    if kernels := watch.attention_kernels:
        model.notes.append(f"It assumes {' and '.join(kernels)} for fused attention.")
    peak, native = watch.ledger.peak(workload.parts), runtimes(workload.opaque())
    result = Result(
        status="ok",
        source="predicted",
        warnings=warnings + ([bound_warning(None, native)] if native else []),
        predicted_peak_memory_bytes=peak.total,
        predicted_memory_parts_bytes=peak.parts,
        peak_is_lower_bound=bool(native) or None,
        flops=flops.by_type.total() if flops.by_type else None,
        flops_missing=[*flops.missing, *native] or None,
        parameters=model.count_parameters(),
        scope=scope_of(model, target.precision),
        workload=model.describe() | feed.facts() | {"inputs": inputs},
        environment=target.environment(),
    )
    return result if model.is_built_in else with_precision(result, target.precision, flops.by_type)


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
    """Also makes room in its ledger for the scratch space of each operator."""

    def __init__(self, target: Target) -> None:
        self.ledger = ledger = Ledger()
        super().__init__(
            target.target,
            lambda key, size: ledger.allocate(key, target.block_bytes(size)),
            ledger.free,
        )
        self.target = target.target
        self.calls: list[Call] = []
        self.attention_kernels: dict[str, None] = {}

    def call(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        output = super().call(operator, args, kwargs)
        if operator.is_view:
            return output
        name = operator.overloadpacket.__name__
        if name.startswith("_scaled_dot_product") and not name.endswith("backward"):
            self.attention_kernels[name] = None
        self.ledger.allocate(_SCRATCH, scratch_bytes(name, args, output))
        self.ledger.free(_SCRATCH)
        if self.target.type == "cpu":
            flops = flops_of(operator, args, kwargs, output) or 0
            if call := Call.of(operator, (args, kwargs), output, flops, self.ledger.blocks[-1]):
                self.calls.append(call)
        return output

    def call_whole(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise SweepError(
            f"Cannot predict this model: a trace cannot see inside {operator.name()}. "
            "Measure it instead."
        )


def _trace(
    workload: Workload, watch: _Watch, flops: FlopCounter, include_prepare: bool
) -> list[str]:
    """Fills the watch's ledger. Returns the inputs' shapes."""

    def end(phase: Phase) -> None:
        parts = {
            storage_key(tensor.untyped_storage()): part
            for part, tensors in reversed(workload.holdings(batch).items())
            for tensor in dense_pieces(tensors, watch.target)
        }
        watch.ledger.end_phase(phase, parts)

    batch = None if include_prepare else workload.prepare()
    watch.adopt(workload.held(batch))
    with watch:
        batch = batch or workload.prepare()
        end(BEFORE_THE_STEP)
        with flops:
            output = workload.step(batch, lambda name: end(workload.phase(name)))
    end(Phase())
    del output
    watch.forget()
    # This was a first step, which makes the optimiser's state. Any later one starts with it.
    watch.ledger.backdate("optimizer")
    return batch.shapes()
