"""The main command: measure a point or a sweep."""

from argparse import Namespace
from typing import TYPE_CHECKING

from sweep.cli.arguments import Parser
from sweep.results.collection import Results
from sweep.results.redact import redact

if TYPE_CHECKING:
    from sweep.config.grid import Grid

_DESCRIPTION = "Measure how a PyTorch model's time and memory grow with its input."
_EPILOG = """\
examples:
  sweep model=brq_tiny seq_len=1,2,4 -m          a first try, in seconds
  sweep model=brq seq_len=10,20,30 -m            BEST-RQ at three lengths
  sweep seq_len='range(10,90,10)' batch_size=1,2 -m
  sweep hardware.precision=fp32,bf16 -m
  sweep model.overrides.d_model=256,512 -m       curves along any numeric key
  sweep task=inference,forward,backward,train -m
  sweep model=speechbrain model.recipe=hparams/train.yaml seq_len=10,20 -m
  sweep model=torch model._target_=net.Net model.args.width=256 seq_len=100,200 -m
  sweep model=hf model.name=openai-community/gpt2 seq_len=128,256 -m
  sweep experiment=brq_paper_cpu                 a preset

other commands:
  sweep explain   time, FLOPs and memory by module
  sweep predict   peak memory without running the model, for a GPU too
  sweep limit     the largest length or batch that fits
  sweep compare   is A faster than B?
  sweep report    a page, figures and a LaTeX table
  sweep list      the models, data, hardware, tasks and experiments on offer
  sweep ui        the MLflow UI, opened on the curves
  sweep sync      upload to MLflow what it lacks
  sweep doctor    check the install and the machine

common keys (--cfg job prints them all):
  model=brq  data=(the model's)  hardware=auto  task=forward  seq_len=10  batch_size=1
  warmup=3  repeats=10  seed=0  hardware.precision=auto  output_dir=outputs  tracking.uri=URI
  resume=true  timeout=10min  hardware.memory_limit=16GiB  rounds=5  dry_run=true

exit codes:
  0 measured (running out of memory is a result)    1 a point failed or timed out
  2 bad input, or every point was skipped           130 interrupted
"""


def main(arguments: list[str]) -> int:
    options = sweep_parser("sweep", _DESCRIPTION, _EPILOG).parse_intermixed_args(arguments)

    # Imported late, so that --help is instant.
    from sweep.config.grid import build_grid

    grid = build_grid(options.overrides, multirun=options.multirun, config_dir=options.config_dir)
    return 0 if only_shown(grid, options) else exit_code(run_in_terminal(grid))


def sweep_parser(prog: str, description: str, epilog: str) -> Parser:
    """For a command that takes a sweep's overrides."""
    parser = Parser(prog, description, epilog)
    parser.add_overrides("a config group or key, in Hydra's syntax")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over listed values")
    parser.add_argument("--cfg", "-c", choices=["job"], help="print the config and stop")
    parser.add_argument("--resolve", action="store_true", help="implied: --cfg always resolves")
    return parser


def only_shown(grid: "Grid", options: Namespace) -> bool:
    """Print the grid, if that is all that was asked for."""
    if options.cfg:
        import yaml

        configs = [redact(entry.point.plain()) for entry in grid.entries]
        print(yaml.safe_dump_all(configs, sort_keys=False, allow_unicode=True), end="")
    elif grid.shared.dry_run and grid.search:
        print(f"The sweeper will choose from: {redact(' '.join(grid.search.space))}")
    elif grid.shared.dry_run:
        curves = grid.curves()
        for name, entries in curves.items():
            for entry in entries:
                print(f"{name} {grid.x}={entry.value(grid.x)}")
        print(f"Points: {len(grid.entries):,}. Curves: {len(curves):,}. Nothing was run.")
    return bool(options.cfg or grid.shared.dry_run)


def run_in_terminal(grid: "Grid", summarises: bool = True) -> Results:
    from sweep.cli.terminal import Terminal
    from sweep.execution.coordinator.session import run_grid

    with Terminal(grid, summarises) as terminal:
        return run_grid(grid, terminal)


def exit_code(results: Results) -> int:
    if any(result.failed for result in results):
        return 1
    return 2 if {result.status for result in results} == {"skipped"} else 0
