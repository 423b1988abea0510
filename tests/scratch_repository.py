"""A git repository for a test to commit to."""

import subprocess
from pathlib import Path


def git(*words, folder="."):
    who = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "-c",
        "commit.gpgSign=false",
    ]
    return subprocess.check_output(["git", *who, *words], cwd=folder, text=True).strip()


def write(files, folder="."):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def commit(subject, files=None, folder="."):
    """Returns its hash."""
    if not Path(folder, ".git").exists():
        git("init", "-q", "-b", "main", str(folder))
    write(files or {}, folder)
    git("add", "-A", folder=folder)
    git("commit", "-q", "--allow-empty", "-m", subject, folder=folder)
    return git("rev-parse", "HEAD", folder=folder)
