"""Keeps credentials out of everything that is stored or shown.

A secret is told by its key, or by its place in a URL. From then on it is masked wherever it is.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

MASK = "***"

_ALWAYS = re.compile(
    r"(^|_)(password|passwd|pwd|passphrase|secret|signature|authorization|credentials?|cookie"
    r"|(api|access|secret|private|license|account|wandb|subscription)_?key)$"
    r"|(^|(^|_)(hf|hub|auth|access|api|db|client|session|bearer|refresh|github|tracking)_?)token$"
)
_USERINFO = re.compile(r"(?<=://)(?:[^\s/:@]*:(?!\d+/)(\S*)|([^\s/]*))@")
# As on a command line, in a query, in YAML or in Python's own printing of a dict.
_PAIR = re.compile(
    r"""(?<![\w-])([\w-]+)(['"]?(?:=|: *))(?=((?:Bearer |Basic )?[^\s'",&;}\]]+|'[^']+'|"[^"]+"))"""
)
_NO_SECRET = re.compile(r"(true|false|null|none|\*+)$|\$\{|[!{\[]", re.IGNORECASE)

_known: set[str] = set()


def redact(value: Any) -> Any:
    """A copy of text, or of nested lists and dicts, with credentials removed."""
    if isinstance(value, str):
        return _masked(value, tuple(sorted(_known, key=len, reverse=True)))
    if isinstance(value, dict):
        return {key: MASK if is_secret(key, v) else redact(v) for key, v in value.items()}
    if isinstance(value, list | tuple):
        return [redact(item) for item in value]
    return value


@lru_cache(4096)
def _masked(text: str, known: tuple[str, ...]) -> str:
    text = _USERINFO.sub("", text)
    for secret in known:
        text = text.replace(secret, MASK)
    kept, end = [], 0
    for pair in _PAIR.finditer(text):
        if pair.start() >= end and is_secret(pair[1], pair[3].strip("'\"")):
            kept += [text[end : pair.start(3)], MASK]
            end = pair.end(3)
    return "".join([*kept, text[end:]])


def is_secret(key: object, value: object) -> bool:
    if type(value) not in (str, int) or not value or _NO_SECRET.match(str(value)):
        return False
    name = _words(str(key))
    if isinstance(value, int):
        return name.endswith(("password", "passwd", "secret"))
    # `pad_token` and its kin are settings of a model, and are short or in brackets.
    is_long = name.endswith("_token") and re.fullmatch(r"[\w.+/=-]{12,}", str(value))
    return bool(_ALWAYS.search(name) or is_long)


@lru_cache(4096)
def _words(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key.rpartition(".")[2]).lower()


def secrets_in(value: Any, key: object = "") -> Iterator[str]:
    if is_secret(key, value):
        yield from {str(value), str(value).split()[-1]} if str(value).strip() else ()  # "Bearer X"
    elif isinstance(value, str):
        yield from filter(None, (found[1] or found[2] for found in _USERINFO.finditer(value)))
        pairs = ((pair[1], pair[3].strip("'\"")) for pair in _PAIR.finditer(value))
        yield from (text for name, text in pairs if is_secret(name, text))
    elif isinstance(value, dict):
        yield from (secret for name, v in value.items() for secret in secrets_in(v, name))
    elif isinstance(value, list | tuple):
        yield from (secret for item in value for secret in secrets_in(item, key))


def remember(secrets: Iterable[str]) -> None:
    """Mask these by value. Not a short word or number, which would be found all over a result."""
    _known.update(s for s in secrets if len(s) >= (8 if s.isalpha() or s.isdigit() else 5))


def remember_environment() -> None:
    """`PWD` is a folder, and so may be what another such name stands for."""
    found = (value for name, value in os.environ.items() if is_secret(name, value))
    remember(value for value in found if not value.startswith(os.sep))


def known_in(text: str) -> list[str]:
    """The secrets that another process, which is given `text`, must know of."""
    return sorted(secret for secret in _known if secret in text)


def known() -> list[str]:
    return sorted(_known)
