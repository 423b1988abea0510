"""`sweep list`: what is on offer."""

from pathlib import Path

from sweep.cli.arguments import Parser
from sweep.config.paths import CONF_DIR

_GROUPS = ("model", "data", "hardware", "task", "tracking", "experiment", "hydra/launcher")


def main(arguments: list[str]) -> int:
    parser = Parser("sweep list", "Show the choices in each config group.")
    options = parser.parse_args(arguments)

    from sweep.config.composer import Composer

    composer = Composer(options.config_dir)
    folders = [*([Path(options.config_dir).expanduser()] if options.config_dir else []), CONF_DIR]
    for group in _GROUPS:
        names = composer.options(group)
        width = max(map(len, names), default=0)
        print(f"{group}=")
        for name in names:
            print(f"  {name:{width}}  {_description(folders, f'{group}/{name}.yaml')}".rstrip())
    return 0


def _description(folders: list[Path], file: str) -> str:
    """The comment at the top of a YAML file."""
    path = next((folder / file for folder in folders if (folder / file).exists()), None)
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if path else []
    comments = (line for line in lines[:2] if line.startswith("#") and "@package" not in line)
    return next(comments, "").lstrip("# ")
