"""A dict of keys and values, as the overrides that mean the same."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from sweep.errors import SweepError

_BARE = re.compile(r"(?!(?:true|false|null|inf|nan)$)[a-z_][\w./-]*", re.ASCII | re.IGNORECASE)


def as_overrides(given: Mapping[Any, Any], prefix: str = "") -> list[str]:
    """A list or a range is swept, and a tuple is one value. A dict holds further keys."""
    overrides = []
    for name, value in given.items():
        key, value = f"{prefix}{name}", _plain(value)
        if isinstance(value, Mapping) and value:
            overrides += as_overrides(value, f"{key}.")
        elif isinstance(value, range):
            overrides.append(f"{key}=range({value.start},{value.stop},{value.step})")
        elif isinstance(value, Sequence) and not isinstance(value, str | bytes | tuple):
            if not value:
                raise SweepError(f"{key} has no values to sweep. For an empty list, give ().")
            overrides.append(f"{key}={','.join(_typed(each, key) for each in value)}")
        else:
            overrides.append(f"{key}={_typed(value, key)}")
    return overrides


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


def _typed(value: Any, key: str) -> str:
    value = _plain(value)
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, str):
        return value if _BARE.fullmatch(value) else QuotedString(value, Quote.single).with_quotes()
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{name}:{_typed(each, key)}" for name, each in value.items()) + "}"
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return f"[{','.join(_typed(each, key) for each in value)}]"
    raise SweepError(
        f"{key} is a {type(value).__name__}, which a config cannot hold. Give its dotted name as "
        "text, or use sweep.measure on a module that you have in hand."
    )
