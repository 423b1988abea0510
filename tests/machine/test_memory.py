from types import SimpleNamespace

import psutil
from helpers import MIB

from sweep.machine.memory import headroom, oom_kills


def test_only_kills_in_our_own_cgroup_are_evidence(tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/vmstat").write_text("pgfault 1\noom_kill 70\n")
    assert oom_kills(tmp_path) == 70
    (tmp_path / "proc/self/cgroup").write_text("0::/jobs/7\n")
    for group, kills in (("jobs", 9), ("jobs/7", 2)):
        (tmp_path / "sys/fs/cgroup" / group).mkdir(parents=True)
        (tmp_path / "sys/fs/cgroup" / group / "memory.events").write_text(f"oom_kill {kills}\n")
    assert oom_kills(tmp_path) == 2


def test_headroom_is_within_the_cgroups_limit_and_counts_its_cache_as_free(tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/\n")
    group = tmp_path / "sys/fs/cgroup"
    group.mkdir(parents=True)
    (group / "memory.max").write_text(f"{1000 * MIB}\n")
    (group / "memory.current").write_text(f"{900 * MIB}\n")
    (group / "memory.stat").write_text(f"active_file {100 * MIB}\ninactive_file {50 * MIB}\n")
    assert headroom(tmp_path) == (1000 - 900 + 150 - 128) * MIB


def test_under_ray_we_stop_a_point_before_ray_kills_its_job(tmp_path, monkeypatch):
    at_94_percent = SimpleNamespace(total=1000 * 2**30, available=60 * 2**30)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: at_94_percent)
    assert headroom(tmp_path) > 0
    monkeypatch.setenv("RAY_RAYLET_PID", "1")
    assert headroom(tmp_path) < 0
