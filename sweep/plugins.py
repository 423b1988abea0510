"""What other packages add to sweep's tables, through entry points."""

from functools import cache
from importlib import metadata
from typing import Any

from sweep.errors import SweepError, one_line


@cache
def plugins(group: str) -> tuple[Any, ...]:
    found = []
    for entry in _entry_points().select(group=group):
        try:
            found.append(entry.load())
        except Exception as error:
            raise SweepError(
                f"The plugin {entry.name} ({entry.value}) does not load: {one_line(error)}. "
                "Correct it, or uninstall its package."
            ) from None
    return tuple(found)


@cache
def _entry_points() -> Any:
    return metadata.entry_points()
