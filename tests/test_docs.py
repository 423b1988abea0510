"""The docs' examples, run as they are written."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import soundfile
from helpers import REPO, cli

import sweep
from sweep.cli.main import run

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    words = [shlex.split(line, comments=True) for line in lines]
    return [line[1:] for line in words if line[:1] in (["sweep"], ["bin/sweep"])]


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", commands(REPO / "docs/own-model.md"), ids=lambda c: " ".join(c[:2])
)
def test_measure_your_own_model(command):
    if "model=hf" in command:
        hub = pytest.importorskip("transformers").AutoConfig
        try:
            hub.from_pretrained(command[1].removeprefix("model.name="))
        except OSError:
            pytest.skip("the model hub cannot be reached")
    shutil.copytree(REPO / "examples", "examples")
    Path("my_corpus").mkdir()
    soundfile.write("my_corpus/a.wav", numpy.sin(numpy.arange(30_000) / 9), 22_050)
    before = set(Path().rglob("*"))

    done = cli(*command, "tracking=none")

    assert done.returncode == 0, done.stderr
    assert "Timed: " in done.stderr
    assert all(r.time_s.n == 10 and r.peak_memory_bytes.max > 0 for r in sweep.load("outputs"))
    assert {path.parts[0] for path in set(Path().rglob("*")) - before} == {"outputs"}


@pytest.mark.slow
def test_the_python_example():
    (code,) = blocks(REPO / "docs/results.md", "python")
    shown = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert [row.split()[1] for row in shown[-2:]] == ["1", "2"]


@pytest.mark.slow
def test_the_examples_of_profiling():
    code = "\n".join(blocks(REPO / "docs/explain.md", "python"))
    Path("example.py").write_text(code)
    shown = subprocess.check_output([sys.executable, "example.py"], text=True)
    assert re.search(r"65\.0 +65\.0 +scores = ", shown)  # 4096² floats, and the input
    assert len(Path("steps.csv").read_text().splitlines()) == 1 + 5 + 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_compose_and_links_lead_somewhere(page):
    for command in commands(page):
        if command[0] in ("ui", "list", "sync", "doctor", "compare", "report"):
            with pytest.raises(SystemExit, match="0"):
                run([*command, "--help"])
        else:
            assert run([*command, "--cfg", "job"]) == 0
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
