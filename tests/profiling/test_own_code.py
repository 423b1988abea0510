"""LineProfiler, profile and Recorder. Expected sizes are those of the tensors made."""

import csv
import functools
import io
import json
import sys
from pathlib import Path

import mlflow
import pytest
import torch
from helpers import MIB
from torch import nn

import sweep


def mibs(count, device="cpu"):
    return torch.empty(count * MIB, dtype=torch.uint8, device=device)


def by_source(profiler):
    """For each line that ran: hits, and MiB held and at the peak, above the least that was held."""
    ran = [line for line in profiler.lines() if line.hits]
    base = min(line.held_bytes for line in ran)
    return {
        line.source.strip(): (
            line.hits,
            round((line.held_bytes - base) / MIB),
            round((line.peak_bytes - base) / MIB),
        )
        for line in ran
    }


def work(device="cpu"):
    total = 0
    kept = mibs(8, device)
    total += len(mibs(64, device))
    del kept
    return total


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_64_mib_temporary_is_on_its_line(device):
    with sweep.LineProfiler(work, device=device) as profiler:
        work(device)
    assert by_source(profiler) == {
        "total = 0": (1, 0, 0),
        "kept = mibs(8, device)": (1, 8, 8),
        "total += len(mibs(64, device))": (1, 8, 72),
        "del kept": (1, 0, 8),
        "return total": (1, 0, 0),
    }
    profiler.print_stats(shown := io.StringIO())
    assert "work in " in shown.getvalue()
    assert ("reserved" in shown.getvalue()) == (device == "cuda")


def test_methods_wrappers_and_recursion():
    def logged(function):
        return functools.wraps(function)(lambda *args: function(*args))

    class Net(nn.Module):
        @logged
        @torch.no_grad()
        def forward(self, depth):
            mine = mibs(4)
            if depth:
                self(depth - 1)
            del mine

    net = Net()
    for named in (net, Net, net.forward, functools.partial(net.forward, 1)):
        with sweep.LineProfiler(named) as profiler:
            net(2)
        found = by_source(profiler)
        assert found["mine = mibs(4)"][0] == 3
        # Above what the outermost call's last line holds, which is the most over hits: 8 MiB.
        assert found["self(depth - 1)"] == (2, 0, 4)


def test_a_decorated_generator_is_not_charged_for_its_caller():
    profiler = sweep.LineProfiler()

    @profiler
    def sizes():
        size = yield "<b>"
        while size:
            size = yield len(mibs(size))
        return "done"

    before, running = sys.gettrace(), sizes()
    assert (next(running), running.send(2)) == ("<b>", 2 * MIB)
    assert sys.gettrace() is before
    mibs(50)
    assert running.send(4) == 4 * MIB
    with pytest.raises(StopIteration, match="done"):
        running.send(0)
    assert by_source(profiler)["size = yield len(mibs(size))"] == (2, 0, 4)
    assert "&lt;b&gt;" in profiler._repr_html_() and "<b>&#34;" not in profiler.to_html()


def test_an_exception_is_recorded_and_the_earlier_tracer_comes_back():
    def fails():
        first = 0
        raise ValueError(first + len(mibs(16)))

    def debugger(*event):
        return None

    profiler, before = sweep.LineProfiler(), sys.gettrace()
    profiler.add_function(fails)
    sys.settrace(debugger)
    try:
        profiler.enable()
        with pytest.raises(ValueError):
            fails()
        profiler.disable()
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)
    assert by_source(profiler)["raise ValueError(first + len(mibs(16)))"] == (1, 0, 16)


def test_profilers_may_overlap_without_nesting():
    second = sweep.LineProfiler(work)
    with torch.autograd.profiler.record_function("a scope of the user's"), sweep.profile():
        sweep.profile(mibs)(1)
    outer = sweep.profile()
    outer.__enter__()
    second.enable()
    outer.__exit__(None, None, None)
    work()
    second.disable()
    assert by_source(second)["kept = mibs(8, device)"] == (1, 8, 8)


def test_a_long_loop_is_settled_as_it_goes():
    def loop():
        for index in range(12_000):
            index == 11_000 and mibs(4).numel()

    with sweep.LineProfiler(loop) as profiler:
        loop()
    assert by_source(profiler)["index == 11_000 and mibs(4).numel()"] == (12_000, 0, 4)


def test_what_cannot_be_profiled_is_said():
    with pytest.raises(sweep.SweepError, match="written in Python"):
        sweep.LineProfiler(torch.relu)
    with pytest.raises(sweep.SweepError, match="after it returns"):
        sweep.profile(lambda: (yield))
    with pytest.raises(sweep.SweepError, match="returns \\(output, stats\\)"):
        sweep.summarize([(1, 2)])


@pytest.fixture
def floor():
    """What earlier tests have left on the CPU."""
    import gc

    gc.collect()
    with sweep.profile(device="cpu") as stats:
        pass
    return stats.peak_memory_bytes


def test_profile_nests_without_spoiling_the_outer_peak(floor):
    @sweep.profile
    def inner(size):
        return mibs(size)

    with sweep.profile() as outer:
        mibs(32)
        kept, first = inner(4)
        _, second = inner(8)
        del kept
        _, third = inner(1)
    peaks = [(s.peak_memory_bytes - floor) / MIB for s in (first, second, third, outer)]
    assert peaks == [4, 12, 9, 32]
    assert outer.time_metered and outer.peak_reserved_bytes is outer.device_free_bytes is None
    summary = sweep.summarize([first, second])
    assert list(summary) == ["time_s", "peak_memory_bytes"]
    assert summary["peak_memory_bytes"].mean == floor + 8 * MIB


def test_profile_counts_a_graph_and_gradients_that_are_older_than_it(floor):
    weight = torch.ones(2**20, requires_grad=True)
    weight.sum().backward()
    loss = weight.exp().exp().sum()  # keeps two results of 4 MiB, to which Python has no handle
    with sweep.profile() as stats:
        pass
    assert round((stats.peak_memory_bytes - floor) / MIB) == 4 + 4 + 8
    loss.backward()


def test_an_exception_leaves_no_trace_running():
    with pytest.raises(ZeroDivisionError), sweep.profile():
        _ = 1 / 0
    assert sweep.measure(nn.Tanh(), torch.ones(256), precision="fp32").peak_bytes == 2048


@pytest.mark.cuda
def test_profile_on_cuda():
    before = torch.cuda.memory_allocated()
    with sweep.profile(device="cuda") as outer:
        mibs(64, "cuda")
        _, inner = sweep.profile(mibs, device="cuda")(4, "cuda")
    assert [s.peak_memory_bytes - before for s in (inner, outer)] == [4 * MIB, 64 * MIB]
    assert outer.peak_reserved_bytes >= outer.peak_active_bytes >= 64 * MIB
    assert outer.device_used_bytes > 0 and not outer.time_metered


def train(recorder, net):
    with recorder.epoch():
        for _ in range(2):
            with recorder.step():
                net(torch.ones(5, 3)).sum().backward()


@pytest.mark.slow
def test_the_recorder_uses_the_users_run_and_never_starts_or_ends_one(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path.cwd()}/theirs.db")
    net = nn.Sequential(nn.Linear(3, 4), nn.ReLU())
    train(sweep.Recorder("steps.csv", net), net)
    assert mlflow.active_run() is None and not Path("theirs.db").exists()

    with mlflow.start_run() as run:
        train(recorder := sweep.Recorder("steps.csv", net), net)
        assert mlflow.active_run().info.run_id == run.info.run_id
    rows = list(csv.DictReader(Path("steps.csv").read_text().splitlines()))
    assert (
        " ".join(row["kind"] + row["index"] for row in rows)
        == "step0 step1 epoch0 step2 step3 epoch1"
    )
    assert rows[0]["peak_reserved_bytes"] == ""

    client = mlflow.MlflowClient()
    logged = client.get_metric_history(run.info.run_id, "sweep.step.time_s")
    assert [(m.step, m.value) for m in logged] == [
        (index, stats.time_s) for index, stats in enumerate(recorder.stats["step"], 2)
    ]
    assert client.get_run(run.info.run_id).data.metrics["sweep.parameters.total"] == 16
    facts = json.loads(
        Path(client.download_artifacts(run.info.run_id, "sweep/model.json", ".")).read_text()
    )
    assert facts == json.loads(Path("steps.model.json").read_text())
    assert facts["layers"][1] == {
        "name": "0",
        "kind": "Linear",
        "parameter_shapes": [[4, 3], [4]],
        "output_shapes": ["5×4"],
    }


def test_the_recorder_leaves_another_file_alone():
    Path("losses.csv").write_text("step,loss\n")
    with pytest.raises(sweep.SweepError, match="not a Recorder's file"):
        sweep.Recorder("losses.csv")
    assert Path("losses.csv").read_text() == "step,loss\n"
