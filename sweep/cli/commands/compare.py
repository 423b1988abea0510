"""`sweep compare`: is B faster than A?"""

import json
import re
from dataclasses import asdict

from sweep.cli.arguments import Parser
from sweep.cli.sources import read_source, split_sources
from sweep.cli.sweeping import run_in_terminal
from sweep.errors import SweepError
from sweep.results.collection import Results
from sweep.results.result import without_none

_EPILOG = """\
examples:
  sweep compare outputs/BEFORE outputs/AFTER --fail-above 5% --markdown
  sweep compare RUN_ID RUN_ID tracking.uri=http://host:5000       curves or points in MLflow
  sweep compare outputs/SWEEP --baseline model=brq
  sweep compare model=brq,brq_mamba seq_len=10,20 rounds=8 --baseline model=brq    measures first

Each ratio is B's figure over A's, or over the baseline's.

exit codes:
  0 compared    1 --fail-above was passed    2 bad input
"""


def main(arguments: list[str]) -> int:
    parser = Parser("sweep compare", "Compare time and memory, with 95% intervals.", _EPILOG)
    parser.add_argument("given", nargs="+", metavar="SOURCE", help="folders, run ids or overrides")
    parser.add_argument("--baseline", action="append", metavar="key=value", help="A, in one sweep")
    parser.add_argument("--fail-above", metavar="PERCENT", help="exit 1 if B costs this much more")
    parser.add_argument("-m", "--multirun", action="store_true", help="implied")
    shape = parser.add_mutually_exclusive_group()
    shape.add_argument("--markdown", action="store_true", help="for a pull request")
    shape.add_argument("--json", action="store_true")
    options = parser.parse_intermixed_args(arguments)
    limit = None if options.fail_above is None else _fraction(options.fail_above)
    sources, overrides = split_sources(options.given)
    if len(sources) not in ((0, 1) if options.baseline else (2,)):
        raise SweepError("Give two folders or runs, or one sweep and --baseline key=value.")

    from sweep.analysis.compare import words as comparison_text
    from sweep.analysis.compare.comparison import compare_pairs
    from sweep.analysis.compare.gate import regressions
    from sweep.analysis.compare.matching import against_baseline, side_by_side

    sides = [read_source(source, overrides, options.config_dir) for source in sources]
    sides = sides or [_measure(overrides, options.baseline, options.config_dir)]
    pairings = (
        against_baseline(sides[0], options.baseline) if options.baseline else side_by_side(*sides)
    )
    comparisons = [compare_pairs(pairing) for pairing in pairings]
    failures = (
        None if limit is None else [why for c in comparisons for why in regressions(c, limit)]
    )
    if options.json:
        gate = {"fail_above": limit, "failures": failures} if failures is not None else {}
        record = {"comparisons": [asdict(each, dict_factory=without_none) for each in comparisons]}
        print(json.dumps(record | gate, indent=2))
    else:
        print(comparison_text.document(comparisons, failures, options.markdown))
    return 1 if failures else 0


def _fraction(text: str) -> float:
    if not (found := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?%", text.strip())):
        raise SweepError(f"--fail-above {text} is not a percentage. Write it as in 5%.")
    return float(found[1]) / 100


def _measure(overrides: list[str], baseline: list[str], config_dir: str | None) -> Results:
    from sweep.analysis.compare.matching import baseline_test
    from sweep.config.grid import build_grid

    grid = build_grid(overrides, multirun=True, config_dir=config_dir)
    baseline_test([entry.settings for entry in grid.entries], baseline)  # before hours are spent
    return run_in_terminal(grid, summarises=False)
