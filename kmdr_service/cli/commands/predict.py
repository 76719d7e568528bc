"""`kmdr predict`."""

import argparse
import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.protocol import Device
from kmdr_service.cli.console import ProgressBar, say
from kmdr_service.cli.options import add_options, given_values
from kmdr_service.cli.output_file import check_output, text_output
from kmdr_service.cli.summary import describe_scores
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.models.files import read_model
from kmdr_service.formats.opening import open_for_model
from kmdr_service.formats.options import SETTLED_BY_MODEL, ColumnOptions
from kmdr_service.model.inputs import Inputs
from kmdr_service.model.metrics import evaluate
from kmdr_service.model.model import Model
from kmdr_service.model.predictor import Predictor
from kmdr_service.training.params import parse

# Labels that a spreadsheet would run as a formula. A signed number is not one.
FORMULA = re.compile(r"\s*([=@]|[-+](?![\d.]*([eE][-+]?\d+)?$))")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="A model file, ours or LIBSVM's.")
    parser.add_argument("data", metavar="DATA", type=Path, help="If it has labels, scores against them go to stderr.")
    parser.add_argument("-o", dest="file", metavar="FILE", type=Path, help="Default: stdout.")
    parser.add_argument(
        "--output", choices=["labels", "scores", "probabilities"], default="labels", help="Default: labels."
    )
    parser.add_argument("--device", choices=get_args(Device), default="auto", help="Default: the GPU if there is one.")
    add_options(parser, "columns", ColumnOptions, skip=SETTLED_BY_MODEL)


def run(arguments: argparse.Namespace) -> None:
    if arguments.file:
        check_output(arguments.file, inputs=[arguments.model, arguments.data])
    model = read_model(arguments.model)
    if arguments.output == "probabilities" and model.sigmoids is None:
        raise InvalidInput("this model has no probabilities; train a classifier with --probability")
    options = parse(ColumnOptions, given_values(arguments, ColumnOptions))
    source, predictor = open_for_model(arguments.data, Inputs.of(model), options), Predictor(model, arguments.device)
    for_spreadsheet = arguments.file is not None and arguments.file.suffix.lower() in (".csv", ".tsv")
    scored: list[tuple[Array, Array, Array]] = []
    with text_output(arguments.file) as output, ProgressBar() as bar:
        writer = csv.writer(output, lineterminator="\n")
        # No bar when the results go to the terminal, where the two would overwrite each other.
        for chunk in source.chunks() if output.isatty() else bar.chunks("predicting", source):
            prediction = predictor.predict(chunk.X, probabilities=arguments.output == "probabilities")
            writer.writerows(_lines(getattr(prediction, arguments.output), for_spreadsheet))
            if chunk.y is not None:
                scored.append((chunk.y, prediction.labels, prediction.scores))
    say(f"Predicted {source.n_rows:,} rows on {predictor.device}{_describe_columns(model, arguments.output)}")
    for warning in source.warnings:
        say(f"Warning: {warning}")
    if scored:
        _say_scores(model, *(np.concatenate(parts) for parts in zip(*scored, strict=True)))


def _lines(values: Array, for_spreadsheet: bool) -> Iterable[list[Any]]:
    lines: list[list[Any]] = values.reshape(len(values), -1).tolist()
    if for_spreadsheet and values.dtype.kind in "UO":
        return (["'" + label if FORMULA.match(str(label)) else label] for (label,) in lines)
    return lines


def _describe_columns(model: Model, output: str) -> str:
    if model.classes is None or output == "labels":
        return ""
    if output == "scores" and len(model.classes) == 2:
        return f"; a positive score means {model.classes[1]}"
    return "; the columns are " + ", ".join(map(str, model.classes.tolist()))


def _say_scores(model: Model, truth: Array, labels: Array, scores: Array) -> None:
    try:
        measures = evaluate(model.task, model.classes, truth, labels, scores)
    except InvalidInput as error:  # unusable labels lose only the score, not the predictions
        say(f"Warning: no scores: {error}")
        return
    say(describe_scores(measures))
    if strangers := measures.get("unknown_labels"):
        examples = ", ".join(map(str, strangers["examples"]))
        say(f"Warning: {strangers['rows']:,} rows have labels that the model does not know: {examples}")
