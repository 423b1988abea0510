"""Tells a failed allocation from any other error."""

import torch

_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "std::bad_alloc",
    "_ALLOC_FAILED",
    "Invalid buffer size",
)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether an allocation failed. The CPU and MPS raise a plain RuntimeError for that."""
    while error is not None:
        if isinstance(error, MemoryError | torch.OutOfMemoryError):
            return True
        if isinstance(error, RuntimeError) and any(sign in str(error) for sign in _OUT_OF_MEMORY):
            return True
        error = error.__cause__
    return False
