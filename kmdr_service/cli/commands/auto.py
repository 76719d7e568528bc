"""`kmdr auto`."""

import argparse
from pathlib import Path

from kmdr_service.cli.commands.train import carry_out
from kmdr_service.cli.options import given_values
from kmdr_service.cli.training import DATA_HELP, add_place_options, add_request_options, read_request
from kmdr_service.training.params import Params


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", type=Path, help=DATA_HELP)
    add_request_options(parser, needs_model_file=True, skip=["auto"])
    add_place_options(parser)
    parser.epilog = "A parameter that is given is kept. The defaults above are those of `kmdr train`."


def run(arguments: argparse.Namespace) -> None:
    carry_out(read_request(arguments, arguments.data, given_values(arguments, Params) | {"auto": True}), arguments)
