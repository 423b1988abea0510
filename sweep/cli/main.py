"""Picks the command, and turns its errors into a message and an exit code."""

import contextlib
import gc
import importlib
import os
import signal
import sys
from typing import NoReturn

from sweep.errors import SweepError
from sweep.results.redact import redact

COMMANDS = {"list": "sweep.cli.commands.listing"} | {
    name: f"sweep.cli.commands.{name}"
    for name in ("ui", "sync", "doctor", "explain", "predict", "limit", "compare", "report")
}

BAD_INPUT = 2
INTERRUPTED = 130


def main() -> NoReturn:
    # Importing MLflow, and exiting with it loaded, are otherwise largely garbage collection.
    gc.set_threshold(100_000)
    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)


def run(arguments: list[str]) -> int:
    module = "sweep.cli.commands.measure"
    if arguments and arguments[0] in COMMANDS:
        module, arguments = COMMANDS[arguments[0]], arguments[1:]
    for name in ("SIGTERM", "SIGHUP"):
        # Under nohup, SIGHUP is ignored and must stay so.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        code: int = importlib.import_module(module).main(arguments)
        sys.stdout.flush()
    except SweepError as error:
        print(f"Error: {redact(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):  # After SIGHUP, there may be no terminal.
            print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # as in `sweep list | head -1`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return code
