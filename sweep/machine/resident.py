"""This process's resident memory, and the kernel's own high-water mark of it. Linux only."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sweep.machine.host import read

_MAPPING = re.compile(r" (/[^\n]*)\nSize: +(\d+).*?^Rss: +(\d+).*?^Referenced: +(\d+)", re.S | re.M)


@dataclass(frozen=True)
class Mapped:
    size: int
    resident: int
    touched: int


def now_bytes() -> int:
    return _status("VmRSS")


def peak_bytes() -> int:
    """Since `restart`. The kernel notes it before any page is given back, so none is missed."""
    return _status("VmHWM")


def restart() -> bool:
    """Whether the peak, and what is touched of mapped files, will count from now on."""
    with suppress(OSError):
        for request in ("3", "5"):
            Path("/proc/self/clear_refs").write_text(request)
        return peak_bytes() > 0
    return False


def mapped(parts: tuple[str, ...]) -> Mapped:
    """The bytes of the mapped files that have one of these in their paths."""
    found = _MAPPING.findall(read(Path("/proc/self/smaps"))) if parts else []
    sizes = [sizes for path, *sizes in found if any(part in path for part in parts)]
    return Mapped(*(1024 * sum(int(each[n]) for each in sizes) for n in range(3)))


def _status(key: str) -> int:
    found = re.search(rf"^{key}:\s+(\d+)", read(Path("/proc/self/status")), re.M)
    return 1024 * int(found[1]) if found else 0
