"""Watches operators as they run. Dispatch modes are private to torch, and all come from here."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode

from sweep.runner.tensors import dense_pieces, tensors_in


class OperatorMode(TorchDispatchMode):
    """Sees each operator below autograd and autocast. Subclasses override `call`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator imports Dynamo, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace == "prim":  # a question about a tensor, such as its device
            return func(*args, **(kwargs or {}))
        return self.call(func, args, kwargs or {})

    def call(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def storage_key(storage: UntypedStorage) -> int:
    """Tells a storage from any other that is alive, even if neither has memory behind it."""
    return storage._cdata


class StorageWatch(OperatorMode):
    """Reports each storage that an operator returns, and its end. It sees no scratch space."""

    def __init__(
        self,
        device: torch.device,
        allocated: Callable[[int, int], None],
        freed: Callable[[int], None],
    ) -> None:
        super().__init__()
        self._device = device
        self.allocated = allocated
        self._freed = freed
        self._known: dict[int, tuple[int, object]] = {}

    def adopt(self, tensors: Iterable[Tensor]) -> None:
        for piece in dense_pieces(tensors, self._device):
            storage = piece.untyped_storage()
            key, size = storage_key(storage), storage.nbytes()
            if size > self._known.get(key, (0, None))[0]:
                self._known[key] = size, weakref.ref(storage, lambda _, k=key: self._end(k))  # type: ignore[misc]
                self.allocated(key, size)

    def forget(self) -> None:
        self._known.clear()

    def _end(self, key: int) -> None:
        del self._known[key]
        self._freed(key)

    def call(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        output = operator(*args, **kwargs)
        self.adopt(tensors_in(output))
        return output
