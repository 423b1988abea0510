"""Traces one point."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from sweep.config.schema.model import Model
from sweep.config.schema.point import Point, Settings
from sweep.errors import SweepError, UnsupportedError
from sweep.prediction.backward import Backward
from sweep.prediction.fake import as_in_a_real_run, fake_tensors
from sweep.prediction.scratch import scratch_bytes
from sweep.prediction.target import Target
from sweep.prediction.trials import Call, try_near_the_peak
from sweep.profiling.flops import FlopCounter, flops_of
from sweep.results.result import Result
from sweep.runner.internals.dispatch import StorageWatch, storage_key
from sweep.runner.memory.audit import bound_warning, runtimes
from sweep.runner.memory.ledger import Ledger
from sweep.runner.memory.traced import BEFORE_THE_STEP
from sweep.runner.tensors import dense_pieces
from sweep.runner.workload import Phase, Workload
from sweep.workloads.assembly import assemble
from sweep.workloads.batch import Batch
from sweep.workloads.feed import Feed
from sweep.workloads.loaders import load_model
from sweep.workloads.loaders.unfilled import NoRandomFill
from sweep.workloads.model import LoadedModel
from sweep.workloads.precision import choose_precision
from sweep.workloads.scoping import scope_of, with_precision
from sweep.workloads.tasks.setup import Setup
from sweep.workloads.transforms.layerdrop import without_layerdrop

_SCRATCH = -1
"""The address in the ledger of the running operator's scratch space."""


@contextmanager
def tracing_on(settings: Settings) -> Iterator[Target]:
    target = Target.of(settings.hardware)
    with target.standing_in(), fake_tensors():
        yield target


def predict(point: Point) -> Result:
    if not point.model.traceable:
        raise _cannot_follow(f"model={point.model.loader}")
    _check(point)
    torch.manual_seed(point.seed)
    with tracing_on(point) as target:
        with NoRandomFill():
            model = load_model(point.model, target.target)
        feed = Feed(point, model)
        make_batch = partial(feed.batch, target.target)
        traced = trace(target, model, point.model, make_batch, point, point.batch_size)
    result = traced()
    return replace(
        result, warnings=feed.warnings() + result.warnings, workload=result.workload | feed.facts()
    )


def trace(
    target: Target,
    model: LoadedModel,
    config: Model,
    make_batch: Callable[[], Batch],
    settings: Settings,
    batch_size: int = 1,
) -> Callable[[], Result]:
    """Call this inside `tracing_on`, and what it returns outside, where operators are real."""
    training, backward = settings.task.training, Backward()
    conditions = target.conditions(choose_precision(settings, model, target.target))
    with (
        as_in_a_real_run(model.module),
        model.running(),
        without_layerdrop(model, config, training) as drops_layers,
        torch.set_grad_enabled(training),
        backward.saving(),
    ):
        setup = Setup(model, config, make_batch, settings, conditions, batch_size, is_traced=True)
        workload = assemble(setup)
        if workload.run_backward:
            workload.run_backward = backward
        watch, flops = _Watch(target), FlopCounter()
        inputs = _trace(workload, watch, flops, settings.include_prepare)
    if drops_layers and training:
        target.warnings["Layer-drop is on, so this is the peak of one random pass."] = None
    return partial(_result, target, setup, workload, watch, flops, inputs)


def _result(
    target: Target,
    setup: Setup,
    workload: Workload,
    watch: "_Watch",
    flops: FlopCounter,
    inputs: list[str],
) -> Result:
    model, conditions, warnings = setup.model, setup.conditions, list(target.warnings)
    with target.threads():
        if untried := try_near_the_peak(watch.calls, watch.ledger):
            warnings.append(
                f"The peak may be over 5% off: {', '.join(untried)} ran near it, with inputs too "
                "large to try alone for their scratch space. Measure a point to be sure."
            )
    model.notes.append(f"The prediction leaves out {target.left_out}.")
    if kernels := watch.attention_kernels:
        model.notes.append(f"It assumes {' and '.join(kernels)} for fused attention.")
    peak, native = watch.ledger.peak(workload.parts), runtimes(workload.opaque())
    sizes: dict[str, Any] = watch.whole_sizes | workload.figures()
    result = Result(
        status="ok",
        source="predicted",
        warnings=warnings + ([bound_warning(None, native)] if native else []),
        predicted_peak_memory_bytes=peak.total,
        predicted_memory_parts_bytes=peak.parts,
        peak_is_lower_bound=bool(native) or None,
        flops=flops.by_type.total() if flops.by_type and not workload.skips_ahead else None,
        flops_missing=[*flops.missing, *native] or None,
        parameters=model.count_parameters(),
        **sizes,
        scope=scope_of(model, conditions),
        workload=model.describe() | {"inputs": inputs},
        environment=conditions.environment,
    )
    return (
        result if model.is_built_in else with_precision(result, conditions.precision, flops.by_type)
    )


def _check(point: Point) -> None:
    unknowable = {
        "hardware.compile": point.hardware.compile,
        "hardware.devices": point.hardware.devices > 1,
        "task.privacy": point.task.privacy != "none",
    }
    for key in filter(unknowable.get, unknowable):
        raise _cannot_follow(key)


def _cannot_follow(key: str) -> UnsupportedError:
    return UnsupportedError(f"A trace cannot follow {key}. Leave it out, or measure the point.")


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
        self.whole_sizes: dict[str, int] = {}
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

    real_calls = 0

    def end(phase: Phase) -> None:
        nonlocal real_calls
        parts: dict[int, str] = {}
        for part, tensors in reversed(workload.holdings(batch).items()):
            storages = (each.untyped_storage() for each in dense_pieces(tensors, watch.target))
            sizes = {storage_key(storage): storage.nbytes() for storage in storages}
            parts |= dict.fromkeys(sizes, part)
            if field := workload.whole_sizes.get(part):
                watch.whole_sizes[field] = max(watch.whole_sizes.get(field, 0), sum(sizes.values()))
        watch.ledger.end_phase(phase, parts)
        if not phase.is_real:
            del watch.calls[real_calls:]
        real_calls = len(watch.calls)

    if workload.first_step_differs:
        workload.step(workload.prepare(), lambda phase: None)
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
    # A first step makes the optimiser's state. Any later one starts with it.
    watch.ledger.backdate("optimizer")
    return batch.shapes()
