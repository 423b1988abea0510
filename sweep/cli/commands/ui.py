"""`sweep ui`: the MLflow UI on the store that sweeps write to."""

import contextlib
import sys

from sweep.cli.arguments import Parser, store_of
from sweep.errors import SweepError


def main(arguments: list[str]) -> int:
    parser = Parser("sweep ui", "Start the MLflow UI on localhost, and link to the curves.")
    parser.add_overrides("output_dir, tracking.uri or tracking.experiment, as the sweep had them")
    parser.add_argument("--port", type=int, help="by default 5000, or any free one")
    options = parser.parse_intermixed_args(arguments)

    from sweep.tracking.ui import curves_page, serving

    store = store_of(options.overrides, options.config_dir)
    page = curves_page(store, lambda message: print(f"Warning: {message}", file=sys.stderr))
    if store.is_server:
        print(f"The curves are at {str(store).rstrip('/')}{page}")
        return 0
    with contextlib.suppress(KeyboardInterrupt), serving(store, options.port) as (address, process):
        print(f"The curves are at {address}{page}\nPress Ctrl-C to stop.", flush=True)
        raise SweepError(f"MLflow's UI stopped with code {process.wait()}. Start it again.")
    return 0
