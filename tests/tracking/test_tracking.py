import os
import socket
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from helpers import QUICK, cli, free_port
from mlflow import MlflowClient

import sweep
from sweep.config.schema.point import Tracking
from sweep.results.disk.files import write_result
from sweep.results.disk.folder import PointFolder, SweepFolder
from sweep.results.result import Place, Result
from sweep.results.stats import Stats
from sweep.tracking import ui
from sweep.tracking.entities import step_scale
from sweep.tracking.store import Store, quiet_mlflow
from sweep.tracking.tracker import Tracker
from sweep.tracking.ui import serving

TANH = [*QUICK, "model=torch", "model._target_=torch.nn.Tanh"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def store(folder, request):
    return Store.of(Tracking(experiment=request.node.name), folder)


def log(store, *results, planned=None):
    notices = []
    folder = SweepFolder.new(Path.cwd(), "f", "seq_len")
    curve = folder.plan("key", "c", planned or [result.curve.x_value for result in results])
    tracker = Tracker(store, notices.append)
    for result in results:
        home = PointFolder.of(curve, result.curve).path
        write_result(result, home)
        tracker.log(folder, result, home)
    tracker.sync(folder, folder.results())
    return notices


def at(seq_len, **fields):
    figures = {"status": "ok", "time_s": Stats.of([1.0, 2.0])}
    return Result(curve=Place("c", "seq_len", seq_len, 0), **figures | fields)


def runs(store):
    client = MlflowClient(store.uri)
    found = client.search_runs([client.get_experiment_by_name(store.experiment).experiment_id])
    return client, {run.info.run_name: run for run in found}


@pytest.mark.parametrize(
    ("values", "scale"), [([10, 20], 1), ([0.5, 1], 10), ([0.07, 1.1], 100), ([1e-4, 3e-4], 10_000)]
)
def test_step_scale(values, scale):
    assert step_scale(values) == scale


def test_fractional_lengths_have_a_stated_scale_and_oom_has_no_figures(store):
    assert log(store, at(0.5), at(1.5), at(2, status="oom", time_s=None)) == []
    client, found = runs(store)
    parent = found["c (step = seq_len * 10)"]
    steps = [metric.step for metric in client.get_metric_history(parent.info.run_id, "time_s.mean")]
    assert sorted(steps) == [5, 15]
    assert (found["seq_len=2"].data.metrics, found["seq_len=2"].data.tags["sweep.status"]) == (
        {},
        "oom",
    )


def test_more_than_mlflow_takes_at_once(store):
    config = {f"key{n}": n for n in range(150)} | {"a[0]?": "x" * 7000, "a(0)!": 1, "..": "\0"}
    assert log(store, at(1, config=config, time_s=Stats.of(range(1, 1501)))) == []
    client, found = runs(store)
    child = found["seq_len=1"]
    assert len(child.data.params) == 153
    assert len(client.get_metric_history(child.info.run_id, "time_s.samples")) == 1500


def test_an_interrupted_curve_is_closed_as_killed(store):
    log(store, at(1), planned=[1, 2])
    assert runs(store)[1]["c"].info.status == "KILLED"


def test_a_deleted_experiment_is_said_once(store):
    log(store, at(1))
    client, _ = runs(store)
    client.delete_experiment(client.get_experiment_by_name(store.experiment).experiment_id)
    (notice,) = log(store, at(1), at(2))
    assert "is deleted: restore it" in notice


def test_mlflows_variables_are_honoured_below_the_keys(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///a.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "a")
    here = Path.cwd()
    assert Store.of(Tracking(), here) == Store("sqlite:///a.db", "a", here)
    assert Store.of(Tracking(uri="sqlite:///b.db", experiment="b"), here) == Store(
        "sqlite:///b.db", "b", here
    )


def test_telemetry_is_off_unless_the_user_turned_it_on(monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    with quiet_mlflow():
        assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert "MLFLOW_DISABLE_TELEMETRY" not in os.environ
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    with quiet_mlflow():
        assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "false"


@pytest.mark.slow
def test_rule_10_a_dead_server_costs_no_result_and_no_output_holds_its_password():
    done = cli(*TANH, f"tracking.uri=http://me:hunter2@127.0.0.1:{free_port()}")
    assert done.returncode == 0
    assert done.stderr.startswith("Warning: Cannot log to MLflow at http://127.0.0.1")
    assert [result.status for result in sweep.load("outputs")] == ["ok"]
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert "hunter2" not in done.stdout + done.stderr and b"hunter2" not in written


def test_a_server_that_hangs_up_is_not_retried():
    calls = []

    def hang_up(server):
        while len(calls) < 2:  # the knock, and one request
            calls.append(server.accept()[0].close())

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=hang_up, args=[server], daemon=True).start()
        store = Store(f"http://127.0.0.1:{server.getsockname()[1]}", "sweep", Path.cwd())
        assert len(log(store, at(1), at(2))) == 1
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.slow
def test_a_real_server_by_uri(store):
    log(store, at(1))
    with serving(store, port=None) as (address, _):
        uri = address.replace("//", "//me:hunter2@")
        (result,) = sweep.run([*TANH, f"tracking.uri={uri}", "tracking.experiment=remote"])
    _, found = runs(Store(store.uri, "remote", store.output_dir))
    assert found["Tanh"].data.metrics["time_s.mean"] == result.time_s.mean
    assert found["seq_len=10"].info.status == "FINISHED"
    assert b"hunter2" not in store.sqlite_file.read_bytes()


@pytest.mark.slow
def test_four_sweeps_that_start_together_share_a_new_store():
    command = [sys.executable, "-m", "sweep", *TANH]
    assert [process.wait() for process in [subprocess.Popen(command) for _ in range(4)]] == [0] * 4
    assert len(sweep.load("outputs")) == 4
    statuses = sqlite3.connect("outputs/mlflow.db").execute("select status from runs").fetchall()
    assert statuses == [("FINISHED",)] * 8


@pytest.mark.slow
def test_a_server_that_takes_the_port_first_is_not_taken_for_ours(store, monkeypatch):
    log(store, at(1))
    with serving(store, port=None) as (theirs, _):
        looks_free = iter([int(theirs.rpartition(":")[2]), free_port()])
        monkeypatch.setattr(ui, "_free_port", lambda choices: next(looks_free))
        with serving(store, port=None) as (ours, process):
            assert ours != theirs
            assert process.poll() is None
