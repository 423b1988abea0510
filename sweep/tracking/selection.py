"""Which MLflow runs the user means: `runs:name=nightly,tag.gpu=a100`, or a run's id."""

import re
from dataclasses import dataclass, field

from sweep.errors import SweepError

PREFIX = "runs:"
_RUN_ID = re.compile(r"(?:runs:/?)?([0-9a-f]{32})")
_KEY = r"(?:experiment|name|commit|tag\.[^=,]+)="


@dataclass(frozen=True)
class Selection:
    """A curve's run must meet all of these. With none, it is every curve of the experiment."""

    run_id: str | None = None
    experiment: str | None = None
    name: str | None = None
    """`*` stands for any text."""
    commit: str | None = None
    """The start of its hash."""
    tags: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "Selection":
        if found := _RUN_ID.fullmatch(text):
            return cls(run_id=found[1])
        given: dict[str, str] = {}
        # Only a comma that comes before a key ends a value, so a name may hold commas.
        for part in filter(None, re.split(f",(?={_KEY})", text.removeprefix(PREFIX))):
            key, _, value = part.partition("=")
            if not re.match(_KEY, part) or not value or key in given:
                raise SweepError(
                    f"Cannot read {text}. After {PREFIX} give experiment=NAME, name=NAME, "
                    "tag.KEY=VALUE or commit=HASH, each at most once, with commas between them."
                )
            given[key] = value
        return cls(
            experiment=given.pop("experiment", None),
            name=given.pop("name", None),
            commit=given.pop("commit", None),
            tags={key.removeprefix("tag."): value for key, value in given.items()},
        )

    def takes(self, names: list[str], tags: dict[str, str]) -> bool:
        pattern = ".*".join(map(re.escape, (self.name or "*").split("*")))
        is_named = any(re.fullmatch(pattern, name, re.DOTALL) for name in names)
        return is_named and self.tags.items() <= tags.items()


def names_runs(text: str) -> bool:
    return text.startswith(PREFIX) or bool(_RUN_ID.fullmatch(text))
