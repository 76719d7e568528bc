"""`kmdr example`."""

import argparse
from pathlib import Path

from kmdr_service.cli.encoding import decoded
from kmdr_service.examples.rings import write_examples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, nargs="?", default=Path(), help="Default: this folder.")


def run(arguments: argparse.Namespace) -> None:
    for path in write_examples(arguments.folder):
        print(decoded(str(path)))
