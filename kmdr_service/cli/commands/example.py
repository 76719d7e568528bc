"""`kmdr example`."""

import argparse
from pathlib import Path

from kmdr_service.cli.encoding import decoded
from kmdr_service.examples.files import write_examples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, nargs="?", default=Path(), help="Default: this folder.")
    parser.add_argument("--table", action="store_true", help="Write customers.csv and new-customers.csv instead.")


def run(arguments: argparse.Namespace) -> None:
    for path in write_examples(arguments.folder, table=arguments.table):
        print(decoded(str(path)))
