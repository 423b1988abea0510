"""Whether the packages that sweep's own dependencies need are at versions that they allow."""

from collections.abc import Iterator
from importlib import metadata

from packaging.requirements import Requirement

from sweep.errors import SweepError

# They are known to break when their own pins are overridden.
_PINNING = ("hydra-core", "omegaconf", "hyperpyyaml", "speechbrain", "pydantic")


def conflicts() -> Iterator[str]:
    said = set()
    for package in _PINNING:
        try:
            needs = [Requirement(text) for text in metadata.requires(package) or []]
        except metadata.PackageNotFoundError:
            continue
        for need in needs:
            if need.name in said or (need.marker and not need.marker.evaluate({"extra": ""})):
                continue
            try:
                version = metadata.version(need.name)
                if need.specifier.contains(version, prereleases=True):
                    continue
                found = f"{need.name} {version} is installed"
            except metadata.PackageNotFoundError:
                found = f"{need.name} is not installed"
            said.add(need.name)
            wanted = f"{need.name}{need.specifier}"
            yield f"{found}, and {package} needs {wanted}. Run: pip install '{wanted}'"


def check_dependencies() -> None:
    """For after an error that was not foreseen, of which a conflict is the likeliest cause."""
    for conflict in conflicts():
        raise SweepError(conflict) from None
