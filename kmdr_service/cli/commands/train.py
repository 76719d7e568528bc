"""`kmdr train`."""

import argparse
from pathlib import Path

from kmdr_service.cli.options import given_values
from kmdr_service.cli.training import (
    DATA_HELP,
    Request,
    add_place_options,
    add_request_options,
    read_request,
    show_outcome,
)
from kmdr_service.training.params import Params


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", type=Path, help=DATA_HELP)
    add_request_options(parser, needs_model_file=True)
    add_place_options(parser)


def run(arguments: argparse.Namespace) -> None:
    carry_out(read_request(arguments, arguments.data, given_values(arguments, Params)), arguments)


def carry_out(request: Request, arguments: argparse.Namespace) -> None:
    # Imported late: a remote run need not load the solver, nor a local one the HTTP client.
    if arguments.server:
        from kmdr_service.cli.on_server import train_on_server
        from kmdr_service.client import Client

        with Client(arguments.server) as client:
            outcome = train_on_server(request, client)
    else:
        from kmdr_service.cli.in_process import train_in_process

        outcome = train_in_process(request, arguments.device)
    show_outcome(request, outcome, as_json=arguments.json)
