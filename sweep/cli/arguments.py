"""The argument parser that the commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from sweep.errors import SweepError

if TYPE_CHECKING:
    from sweep.tracking.store import Store


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, epilog: str | None = None) -> None:
        super().__init__(
            prog=prog,
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.add_argument(
            "--config-dir", "-cd", metavar="DIR", help="a folder with config groups of your own"
        )

    def add_overrides(self, meaning: str) -> None:
        self.add_argument("overrides", nargs="*", metavar="key=value", help=meaning)

    def error(self, message: str) -> NoReturn:
        raise SweepError(f"{message}. See `{self.prog} --help`.")


def own_keys(typed: list[str], **defaults: str) -> tuple[dict[str, str], list[str]]:
    """The keys that a command takes for itself, and the overrides that are left."""
    overrides = []
    for text in typed:
        key, _, value = text.lstrip("+").partition("=")
        if key in defaults:
            defaults[key] = value
        else:
            overrides.append(text)
    return defaults, overrides


def store_of(overrides: list[str], config_dir: str | None) -> "Store":
    """The MLflow store that a sweep with these overrides would write to."""
    from sweep.config.grid import build_grid
    from sweep.tracking.store import Store

    point = build_grid(overrides, multirun=True, config_dir=config_dir).shared
    store = Store.of(point.tracking, Path(point.output_dir).expanduser().absolute())
    if store is None:
        raise SweepError("tracking=none has no store. Leave it out.")
    return store
