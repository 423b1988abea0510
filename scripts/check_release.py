"""Does today's code keep the promises of a release? Exits with 1, and says what broke, if not.

The same user's program runs under the release, which is exported from git, and under today's code.
Every name that the first offered, the second must offer. Then today's code reopens what the release
stored. It takes about three minutes.

    python scripts/check_release.py [COMMIT ...]
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

RELEASES = ["22836ce"]
REPO = Path(__file__).resolve().parent.parent
STEPS = REPO / "scripts/release"


def export(commit: str, folder: Path) -> Path:
    archive = subprocess.run(["git", "-C", REPO, "archive", commit], capture_output=True)
    if archive.returncode:
        sys.exit(f"git cannot export {commit}. In a shallow clone, run `git fetch --unshallow`.")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def step(name: str, code: Path, home: Path) -> list[str]:
    """Run one of scripts/release in `home`, with the sweep that is in `code`. Returns its lines."""
    home.mkdir(exist_ok=True)
    ours = {key: value for key, value in os.environ.items() if not key.startswith("MLFLOW_")}
    ours |= {
        "PYTHONPATH": str(code),
        "SWEEP_LEASE_DIR": str(home / ".leases"),
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    done = subprocess.run(
        [sys.executable, STEPS / name], cwd=home, env=ours, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{name} failed with the code in {code}:\n{done.stderr}")
    return done.stdout.splitlines()


def offered(code: Path, home: Path) -> set[str]:
    step("use.py", code, home)
    source, *names = step("surface.py", code, home)
    if not Path(source).is_relative_to(code):
        sys.exit(f"Python imported {source}, and not the sweep in {code}.")
    return set(names)


def check(commit: str) -> list[str]:
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder = Path(name).resolve()
        release, stored = export(commit, folder / "release"), folder / "stored"
        then, now = pool.map(offered, (release, REPO), (stored, folder / "today"))
        broken = [f"gone or changed: {name}" for name in sorted(then - now)]
        broken += step("reopen.py", REPO, stored)
    print(f"{commit}: {len(then):,} names checked, and its files reopened. Broken: {len(broken)}.")
    return broken


if __name__ == "__main__":
    faults = [fault for commit in sys.argv[1:] or RELEASES for fault in check(commit)]
    sys.exit("\n".join(faults) or 0)
