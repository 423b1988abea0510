"""What a curve's run is called, and how runs of one name are told apart."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone

from sweep.results.result import Result
from sweep.tracking import entities

NAME_TAG = "sweep.name"
"""The run's name, less the date and the commit that it gains if another run has that name."""
GIVEN_TAG = "sweep.run_name"
STARTED_TAG = "sweep.started"
COMMIT_TAG = "sweep.commit"

_LONGEST = 200  # which leaves room for the date and the commit


def step_meaning(result: Result, scale: int) -> str:
    assert result.curve
    return result.curve.x if scale == 1 else f"{result.curve.x} * {scale}"


def title(result: Result, scale: int, given: str | None = None, alone: bool = False) -> str:
    """`given` is `tracking.run_name`. It is all of the name of a curve that is `alone`."""
    assert result.curve
    name = result.curve.name
    if given and alone:
        name = f"{given} (predicted)" if result.source == "predicted" else given
    elif given:
        name = f"{given} {name}"
    scaled = f" (step = {step_meaning(result, scale)})" if scale > 1 else ""
    return entities.run_name(f"{name}{scaled}")


def origin_tags(result: Result) -> dict[str, str]:
    """When the curve was measured, in this machine's time, and at which commit."""
    tags = {}
    with suppress(ValueError, OverflowError):
        tags[STARTED_TAG] = _local(datetime.fromisoformat(result.environment.get("started", "")))
    if commit := str(result.environment.get("git_commit") or ""):
        tags["mlflow.source.git.commit"] = entities.text(commit)
        edited = "+" if result.environment.get("git_dirty") else ""
        tags[COMMIT_TAG] = entities.text(commit[:7] + edited)
    return tags


def stamped(name: str, tags: Mapping[str, str], created_ms: int) -> str:
    """A run of an earlier release has no tags for these, and goes by when it was made."""
    created = _local(datetime.fromtimestamp(created_ms / 1000, timezone.utc))
    words = (entities.text(name, _LONGEST), tags.get(STARTED_TAG, created), tags.get(COMMIT_TAG))
    return " ".join(filter(None, words))


def starts_like(name: str) -> str:
    """A filter for runs whose names may start with this one. Any odd character matches any."""
    pattern = re.sub(r"[^A-Za-z0-9 =.-]", "_", name[: _LONGEST // 2])
    return f"attributes.run_name LIKE '{pattern}%'"


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
