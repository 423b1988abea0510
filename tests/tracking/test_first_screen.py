"""What the link of `sweep ui` opens on."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import MIB, QUICK, still_alive

import sweep

NET = """\
import torch

class Net(torch.nn.TransformerEncoderLayer):
    def __init__(self):
        super().__init__(80, {heads}, 256, batch_first=True)
"""
LENGTHS = [200, 400, 800]


def sweep_at_a_new_commit(heads):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    Path("net.py").write_text(NET.format(heads=heads))
    for words in (["init", "-q"], ["add", "net.py"], ["commit", "-qm", "a change"]):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "--short=7", "HEAD"], text=True).strip()
    lengths = ",".join(map(str, LENGTHS))
    return commit, sweep.run(
        [*QUICK, "model=torch", "model._target_=net.Net", f"seq_len={lengths}"]
    )


def is_in_view(element):
    """Whether each of its corners is on the screen, with nothing over it."""
    return element.evaluate("""e => {
        const box = e.getBoundingClientRect();
        return [box.left + 3, box.right - 3].every(x => [box.top + 3, box.bottom - 3].every(
            y => e.parentElement.contains(document.elementFromPoint(x, y))));
    }""")


def drawn_width(element, characters):
    """Of the start of its text, and the room that there is for it."""
    return element.evaluate(
        """(e, characters) => {
            const range = document.createRange();
            const text = document.createTreeWalker(e, NodeFilter.SHOW_TEXT).nextNode();
            range.setStart(text, 0);
            range.setEnd(text, characters);
            return [range.getBoundingClientRect().width, e.getBoundingClientRect().width];
        }""",
        characters,
    )


@pytest.mark.slow
@pytest.mark.extra
def test_the_link_opens_on_time_and_memory_of_two_sweeps_that_can_be_told_apart(browser):
    """Set SWEEP_SCREENSHOT to a path to keep the picture."""
    from playwright.sync_api import expect

    sweeps = dict(map(sweep_at_a_new_commit, (2, 10)))
    charts = {
        "time_ms": lambda result: result.time_s.median * 1000,
        "peak_memory_MiB": lambda result: result.peak_memory_bytes.max / MIB,
    }
    command = [sys.executable, "-m", "sweep", "ui"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            link = re.search(r"http://127\.0\.0\.1:\d+\S+", ui.stdout.readline())[0]
            family = psutil.Process(ui.pid).children(recursive=True)
            sockets = [c for each in family for c in each.net_connections() if c.status == "LISTEN"]
            assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
            page = browser.new_context(viewport={"width": 1366, "height": 768}).new_page()
            page.route(lambda url: not url.startswith("http://127.0.0.1"), lambda r: r.abort())
            page.goto(link)
            cards = page.locator("[data-testid=experiment-view-compare-runs-card]")
            for index in (0, 1):
                traces = cards.nth(index).locator(".scatterlayer .trace")
                expect(traces.nth(1)).to_be_attached(timeout=120_000)
            page.wait_for_timeout(1000)
            page.screenshot(path=os.environ.get("SWEEP_SCREENSHOT", "ui.png"))

            for card, (name, figure) in zip(cards.all(), charts.items(), strict=True):
                assert is_in_view(card)
                needed, room = drawn_width(card.get_by_role("heading", name=name), len(name))
                assert needed <= room + 1
                drawn = card.locator(".js-plotly-plot").evaluate("p => p.data.map(t => [t.x, t.y])")
                for commit, results in sweeps.items():
                    assert [LENGTHS, pytest.approx([*map(figure, results)])] in drawn
                    run = re.compile(rf"^Net \d{{4}}-\d\d-\d\d [\d:]{{8}} {commit}")
                    entry = card.get_by_text(run)
                    needed, room = drawn_width(entry, run.match(entry.inner_text()).end())
                    assert is_in_view(entry) and needed <= room + 1
        finally:
            ui.send_signal(signal.SIGTERM)
    assert ui.returncode == 0 and still_alive(family) == []
