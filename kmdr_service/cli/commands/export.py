"""`kmdr export`."""

import argparse
from pathlib import Path

from kmdr_service.cli.console import say
from kmdr_service.cli.output_file import check_output
from kmdr_service.formats.models.files import export_model, read_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="A model file, ours or LIBSVM's.")
    parser.add_argument("--format", required=True, choices=["libsvm", "onnx", "kmdr"], help="The format to write.")
    parser.add_argument("-o", dest="file", metavar="FILE", type=Path, required=True, help="The file to write.")


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.file, inputs=[arguments.model])
    export_model(read_model(arguments.model), arguments.format, arguments.file)
    say(f"Wrote {arguments.file}")
