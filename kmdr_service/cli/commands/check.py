"""`kmdr check`."""

import argparse
from pathlib import Path

from kmdr_service.cli.console import say
from kmdr_service.errors import Damaged


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="A server's data directory, or a backup of one.")
    parser.add_argument(
        "--repair",
        action="store_true",
        help="First make records.sqlite again, from its sound records and the stored data sets and models. "
        "The server must be stopped, and the earlier file is kept.",
    )


def run(arguments: argparse.Namespace) -> None:
    from kmdr_service.service.check import check_directory, repair_records

    for line in repair_records(arguments.folder) if arguments.repair else ():
        say(line)
    found = check_directory(arguments.folder)
    for line in found.notes:
        say(line)
    for line in found.faults:
        print(line)
    counts = f"{found.sound:,} sound, {len(found.faults):,} damaged"
    if found.faults:
        raise Damaged(f"{arguments.folder}: {counts}")
    say(f"{arguments.folder}: {counts}")
