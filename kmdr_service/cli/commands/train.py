"""`kmdr train`."""

import argparse
from pathlib import Path
from typing import Any

from kmdr_service.cli.options import given_values
from kmdr_service.cli.training import (
    DATA_HELP,
    Request,
    add_place_options,
    add_request_options,
    read_request,
    show_outcome,
)
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.models.files import read_model
from kmdr_service.training.params import Params


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", type=Path, help=DATA_HELP)
    parser.add_argument(
        "--like", metavar="MODEL", type=Path, help="Take the task and the parameters that are not given from a model."
    )
    add_request_options(parser, needs_model_file=True)
    add_place_options(parser)


def run(arguments: argparse.Namespace) -> None:
    params = given_values(arguments, Params)
    if arguments.like:
        task, taken = _training_of(arguments.like)
        if params.get("auto"):
            raise InvalidInput("--like sets every parameter, which leaves --auto nothing to choose; give one of them")
        if not arguments.is_task_given:
            arguments.task, arguments.is_task_given = task, True
        params = taken | params
    carry_out(read_request(arguments, arguments.data, params), arguments)


def _training_of(path: Path) -> tuple[str, dict[str, Any]]:
    model = read_model(path)
    if not isinstance(params := model.report.get("params"), dict):
        raise InvalidInput(f"--like {path}: this model has no training report to take parameters from")
    return model.task, params | {"max_time": None}  # the budget of a search is none for one fit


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
    show_outcome(request, outcome, arguments)
