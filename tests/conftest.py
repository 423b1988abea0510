import os
import sys

import pytest
import torch
from hypothesis import settings

from sweep.workloads.imports import import_speechbrain

import_speechbrain()  # Hypothesis scans sys.modules.

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
    os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    """Each test works in a folder of its own, and forgets the modules that it wrote there."""
    monkeypatch.chdir(tmp_path)
    # Or a test would wait for the cores while a real sweep runs on this machine.
    monkeypatch.setenv("SWEEP_LEASE_DIR", str(tmp_path_factory.getbasetemp() / "leases"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if str(tmp_path) in str(getattr(sys.modules[name], "__dict__", {}).get("__file__")):
            del sys.modules[name]


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no NVIDIA GPU")
    if item.get_closest_marker("mps") and not torch.backends.mps.is_available():
        pytest.skip("no Apple GPU")
