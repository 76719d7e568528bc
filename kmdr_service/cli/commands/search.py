"""`kmdr search`."""

import argparse
from pathlib import Path
from typing import get_args

from kmdr_service.cli.commands.train import carry_out
from kmdr_service.cli.options import add_options, given_values
from kmdr_service.cli.training import DATA_HELP, add_place_options, add_request_options, read_request
from kmdr_service.training.params import GridName, Params, Search, parse

GRID_NAMES = get_args(GridName)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", type=Path, help=DATA_HELP)
    add_options(parser, "search", Search, skip=["grid"])
    add_request_options(parser, needs_model_file=False, grid=GRID_NAMES)
    add_place_options(parser)


def run(arguments: argparse.Namespace) -> None:
    params = given_values(arguments, Params)
    grid = {
        name: [getattr(parse(Params, {name: text}), name) for text in params.pop(name)]
        for name in GRID_NAMES
        if name in params
    }
    search = given_values(arguments, Search) | {"grid": grid}
    carry_out(read_request(arguments, arguments.data, params, search), arguments)
