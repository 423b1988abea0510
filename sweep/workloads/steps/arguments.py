"""Passes a batch of the user's to a function, in the way that its signature asks."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from sweep.workloads.batch import Batch


def takes(function: Callable[..., Any], *args: Any, **kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # It has no signature, so only a call can tell.
        pass
    return True


def fitted(function: Callable[..., Any], whole: Any) -> tuple[Batch, str | None]:
    """The arguments, and the part of the batch that the function has no place for."""
    if isinstance(whole, Mapping) and all(isinstance(key, str) for key in whole):
        if takes(function, **whole):
            return Batch(kwargs=dict(whole)), None
        named = inspect.signature(function).parameters
        known = {key: value for key, value in whole.items() if key in named}
        # A lone `batch` is the whole of it, though a graph's has a field of that name.
        if known and list(named) != ["batch"] and takes(function, **known):
            return Batch(kwargs=known), ", ".join(key for key in whole if key not in known)
    elif type(whole) is tuple:
        for count in range(len(whole), 0, -1):
            if takes(function, *whole[:count]):
                return Batch(whole[:count]), f"item {count} of the batch" if whole[count:] else None
    return Batch((whole,)), None
