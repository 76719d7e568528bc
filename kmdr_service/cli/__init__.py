"""The `kmdr` command. Results go to stdout; progress and messages go to stderr."""

import importlib
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType

from kmdr_service.cli.encoding import prepare_streams
from kmdr_service.cli.parser import Parser
from kmdr_service.errors import Cancelled
from kmdr_service.version import VERSION

# Each is a module in `commands`, with `add_arguments(parser)` and `run(arguments)`. Only the chosen one is imported.
COMMANDS = {
    "auto": "From a table to a model: choose the parameters, train, and say how good it is.",
    "demo": "Start the whole service on this machine, run one job and show its result.",
    "serve": "Run the REST API, the web page and a Dask cluster.",
    "train": "Train a model on a data file.",
    "predict": "Predict the rows of a data file: a line a row, or a table with their ids.",
    "search": "Cross-validate a grid of parameters and refit the best.",
    "export": "Write a model as a LIBSVM or ONNX file.",
    "check": "Verify every record and file of a data directory, or of a backup.",
    "example": "Write generated train.csv and test.csv files to try the other commands on.",
    "doctor": "Say which GPU, driver and packages were found, and what to install.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's arguments. Returns the exit status: 1 for a refusal."""
    argv = sys.argv[1:] if argv is None else argv
    prepare_streams()
    parser = _build_parser(argv[0] if argv else None)
    arguments = parser.parse_args(argv)
    if arguments.command is None:
        parser.print_help(sys.stderr)
        return 2
    earlier_handler = signal.signal(signal.SIGTERM, _interrupt)
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _fail("interrupted", status=130)
    except BrokenPipeError:
        # The pipe's reader, such as `head`, has quit. Redirect stdout, or Python's flush at exit fails too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except MemoryError as error:
        return _fail(f"out of memory: {error}" if str(error) else "out of memory")
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ValueError, Cancelled) as error:
        return _fail(str(error))
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
    return 0


def _build_parser(chosen: str | None) -> Parser:
    parser = Parser(prog="kmdr", description="Kernel SVMs by the kernel mean decision rule, on GPUs or CPUs.")
    parser.add_argument("--version", action="version", version=f"kmdr {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:
            module = importlib.import_module(f"{__name__}.commands.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def _interrupt(_number: int, _frame: FrameType | None) -> None:
    """SIGTERM unwinds like Ctrl-C, so that temporary folders go and a job on a server is cancelled."""
    raise KeyboardInterrupt


def _fail(message: str, status: int = 1) -> int:
    from kmdr_service.cli.console import say

    say(f"kmdr: {message}")
    return status
