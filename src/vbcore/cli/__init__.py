"""The ``vbcore`` command. It loads no numerical library until the arguments are parsed."""

import contextlib
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from vbcore.cli.arguments import build_parser
from vbcore.cli.console import Console, describe
from vbcore.cli.startup import owning_process

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments. By default they are those of the process, which the command then owns.

    Returns
    -------
    int
        The exit status: 0, 1 after an error, or 130 after Ctrl-C. Wrong usage exits with 2.
    """
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help(sys.stderr)
        return 2
    console = Console(quiet=args.quiet, as_json=args.json, saves=args.output is not None)
    try:
        with owning_process() if argv is None else contextlib.nullcontext():
            command = importlib.import_module(f"{__name__}.{args.command}")
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *place: console.warn(str(message))
            command.run(args, console)
        sys.stdout.flush()
    except KeyboardInterrupt:
        console.fail("interrupted.")
        return 130
    except BrokenPipeError:
        # The reader has what it wants, as under `| head`. Python flushes again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if args.traceback:
            raise
        console.fail(describe(error, args.input))
        return 1
    return 0
