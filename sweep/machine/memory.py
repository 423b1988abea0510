"""How much memory the machine has to spare, and whether it has killed for want of any."""

import os
import re
from pathlib import Path

import psutil

from sweep.machine import host

_GIB = 2**30


def headroom(root: Path = Path("/")) -> int:
    """The bytes still to be had, less a reserve, under the machine's and cgroups' limits."""
    machine = psutil.virtual_memory()
    pools = [(machine.total, machine.available)]
    for folder in host.cgroups("memory", root):
        files = ("max", "current", "limit_in_bytes", "usage_in_bytes")
        words = " ".join(host.read(folder / f"memory.{name}") for name in files).split()
        if len(words) == 2 and words[0].isdigit() and int(words[0]) < machine.total:
            stat = host.read(folder / "memory.stat")
            prefix = "total_" if "total_active_file" in stat else ""
            cache = sum(map(int, re.findall(rf"^{prefix}(?:in)?active_file (\d+)", stat, re.M)))
            pools.append((int(words[0]), int(words[0]) - int(words[1]) + cache))
    return min(free - _reserve(total) for total, free in pools)


def _reserve(total: int) -> int:
    if "RAY_RAYLET_PID" in os.environ:  # Ray kills the whole job at this share, so we go first.
        return int(total * (1.02 - float(os.environ.get("RAY_memory_usage_threshold", 0.95))))  # noqa: SIM112
    return min(max(total // 25, _GIB // 8), 2 * _GIB)


def oom_kills(root: Path = Path("/")) -> int:
    """How many processes Linux has killed for want of memory: in our cgroup, if we are in one."""
    counters = [
        folder / name
        for folder in host.cgroups("memory", root)
        for name in ("memory.events", "memory.oom_control")
    ]
    for file in (*counters, root / "proc/vmstat"):
        if found := re.search(r"^oom_kill (\d+)", host.read(file), re.MULTILINE):
            return int(found[1])
    return 0
