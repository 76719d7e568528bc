"""`kmdr serve`."""

import argparse

from kmdr_service.cli.options import add_options, given_values
from kmdr_service.service.settings import Settings
from kmdr_service.training.params import parse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # A key among the arguments would show in every user's process list.
    add_options(parser, "settings", Settings, skip=["api_key"])
    parser.epilog = "Every option is also a variable: --data-dir is KMDR_DATA_DIR. The API key is KMDR_API_KEY."


def run(arguments: argparse.Namespace) -> None:
    settings = parse(Settings, given_values(arguments, Settings))

    from kmdr_service.api.server import serve

    serve(settings)
