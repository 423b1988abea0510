"""Where the built-in YAML files are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent

# Inside the package in a wheel, and beside it in a checkout.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def recipe_file(name: str) -> Path:
    if name.startswith("builtin:"):
        return CONF_DIR / "recipes" / f"{name.removeprefix('builtin:')}.yaml"
    return Path(name).expanduser()
