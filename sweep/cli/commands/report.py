"""`sweep report`: one page, and the figures and table for a paper."""

from pathlib import Path

from sweep.cli.arguments import Parser
from sweep.errors import SweepError

_EPILOG = """\
examples:
  sweep report outputs/SWEEP
  sweep report outputs/MEASURED outputs/PREDICTED --baseline model=brq --output paper
  sweep report memory_results        memory_test.csv and memory_runs.csv from older scripts
"""


def main(arguments: list[str]) -> int:
    parser = Parser("sweep report", "Write a page, vector figures and a LaTeX table.", _EPILOG)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="folders, results or CSV files")
    parser.add_argument("--output", "-o", default="report", metavar="DIR", help="default: report")
    parser.add_argument(
        "--baseline", action="append", metavar="key=value", help="default: the first curve"
    )
    parser.add_argument("--extrapolate", type=float, metavar="X", help="draw the fits up to X")
    options = parser.parse_intermixed_args(arguments)
    if options.extrapolate is not None and not 0 < options.extrapolate < 1e15:
        raise SweepError(
            f"--extrapolate {options.extrapolate} is not valid. Give a number above 0."
        )

    from sweep.analysis.report.gather import gather
    from sweep.analysis.report.writing import write_report

    report = gather([Path(path).expanduser() for path in options.paths], options.extrapolate)
    folder = Path(options.output).expanduser()
    try:
        written = write_report(report, options.baseline, folder)
    except OSError as error:
        raise SweepError(
            f"Cannot write to {folder}: {error.strerror}. Choose another with --output."
        ) from None
    print("\n".join(map(str, written)))
    return 0
