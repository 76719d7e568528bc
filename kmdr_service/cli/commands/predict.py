"""`kmdr predict`."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.protocol import Device
from kmdr_service.cli.console import ProgressBar, say
from kmdr_service.cli.encoding import decoded
from kmdr_service.cli.options import add_options, flag, given_values, split_list
from kmdr_service.cli.output_file import check_output
from kmdr_service.cli.prediction_output import check_table_name, write_predictions
from kmdr_service.cli.scores import describe_scores
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.models.files import read_model
from kmdr_service.formats.opening import open_for_model
from kmdr_service.formats.options import SETTLED_BY_MODEL, ColumnOptions
from kmdr_service.formats.prediction_table import PREDICTION, Part, read_parquet, table_part
from kmdr_service.model.inputs import Inputs
from kmdr_service.model.metrics import evaluate
from kmdr_service.model.model import Model
from kmdr_service.model.predictor import Predictor
from kmdr_service.training.params import parse

_NO_PROBABILITIES = "this model has no probabilities; train a classifier with --probability"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", type=Path, help="A model file, ours or LIBSVM's. With --server, also an id or alias."
    )
    parser.add_argument("data", metavar="DATA", type=Path, help="If it has labels, scores against them go to stderr.")
    parser.add_argument("-o", dest="file", metavar="FILE", type=Path, help="Default: stdout.")
    parser.add_argument(
        "--output",
        choices=["labels", "scores", "probabilities", "table"],
        default="labels",
        help="A table has a header and ids, and is CSV or Parquet by FILE's extension. Default: labels.",
    )
    parser.add_argument(
        "--keep",
        metavar="NAME,...",
        action="append",
        type=decoded,
        help="The columns of DATA to put in a table. Default: the identifiers.",
    )
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--device", choices=get_args(Device), default="auto", help="Default: the GPU if there is one.")
    place.add_argument("--server", metavar="URL", help="Score on a service's workers, with the key in KMDR_API_KEY.")
    add_options(parser, "columns", ColumnOptions, skip=SETTLED_BY_MODEL)
    others = [name for name in ColumnOptions.model_fields if name not in SETTLED_BY_MODEL or name == "weight"]
    add_options(parser, "columns, only with --server, which reads DATA without the model", ColumnOptions, skip=others)


def run(arguments: argparse.Namespace) -> None:
    if arguments.file:
        check_output(arguments.file, inputs=[arguments.model, arguments.data])
    keep = None if arguments.keep is None else [name for text in arguments.keep for name in split_list(text)]
    if arguments.output == "table":
        check_table_name(arguments.file)
    elif keep is not None:
        raise InvalidInput("--keep names the columns of a table; add --output table")
    options = parse(ColumnOptions, given_values(arguments, ColumnOptions))
    predict = _predict_on_server if arguments.server else _predict_here
    predict(arguments, options, keep if arguments.output == "table" else [])


def _predict_here(arguments: argparse.Namespace, options: ColumnOptions, keep: list[str] | None) -> None:
    if settled := [name for name in SETTLED_BY_MODEL if name in options.model_fields_set]:
        raise InvalidInput(f"{flag(settled[0])} is an option of training, which the model remembers; leave it out")
    model, output = read_model(arguments.model), arguments.output
    if output == "probabilities" and model.sigmoids is None:
        raise InvalidInput(_NO_PROBABILITIES)
    inputs = Inputs.of(model)
    source = open_for_model(arguments.data, inputs, options, keep=keep)
    predictor, counter = Predictor(model, arguments.device), inputs.counter()
    scored: list[list[Array]] = []  # of each chunk: the truth, labels, scores and any probabilities

    def parts(bar: ProgressBar) -> Iterator[Part]:
        # No bar when the results go to the terminal, where the two would overwrite each other.
        is_on_terminal = arguments.file is None and sys.stdout.isatty()
        for chunk in source.chunks() if is_on_terminal else bar.chunks("predicting", source):
            wants_probabilities = output in ("probabilities", "table") or chunk.y is not None
            prediction = predictor.predict(chunk.X, probabilities=wants_probabilities and model.sigmoids is not None)
            counter.add(chunk.X)
            if chunk.y is not None:
                arrays = (chunk.y, prediction.labels, prediction.scores, prediction.probabilities)
                scored.append([it for it in arrays if it is not None])
            if output == "table":
                yield table_part(chunk.ids, prediction.labels, prediction.probabilities, model.classes)
            else:
                columns = getattr(prediction, output).reshape(len(chunk), -1).T
                yield {str(number): column for number, column in enumerate(columns)}

    with ProgressBar() as bar:
        write_predictions(parts(bar), arguments.file, is_table=output == "table")
    classes = None if model.classes is None else model.classes.tolist()
    _say_done(source.n_rows, predictor.device, classes, output, source.warnings + counter.warnings())
    if scored:
        _say_scores(model, *(np.concatenate(arrays) for arrays in zip(*scored, strict=True)))


def _predict_on_server(arguments: argparse.Namespace, options: ColumnOptions, keep: list[str] | None) -> None:
    from kmdr_service.cli.on_server import predict_on_server  # a local run need not load the HTTP client
    from kmdr_service.client import Client

    output, name = arguments.output, arguments.model
    if output == "scores":
        raise InvalidInput("a job on a server gives no decision values; choose another --output, or leave out --server")
    if not arguments.data.exists():
        raise InvalidInput(f"{arguments.data}: no such file")
    with Client(arguments.server) as client, tempfile.TemporaryDirectory(prefix="kmdr-") as folder:
        if name.is_file():
            model = client.upload_model(name)
            say(f"The server keeps the model as {model['id']}")
        elif len(name.parts) > 1:
            raise InvalidInput(f"{name}: no such file")
        else:
            model = client.model(decoded(os.fspath(name)))
        if output == "probabilities" and not model["has_probabilities"]:
            raise InvalidInput(_NO_PROBABILITIES)
        job = predict_on_server(client, model, arguments.data, options, keep)
        parts = read_parquet(client.download_result(job["id"], Path(folder, "table.parquet")).open("rb"))
        if output != "table":
            wants_labels = output == "labels"
            parts = ({it: cells for it, cells in part.items() if (it == PREDICTION) == wants_labels} for part in parts)
        write_predictions(parts, arguments.file, is_table=output == "table")
    report = job["report"]
    _say_done(report["rows"], report["device"], model["classes"], output, report["warnings"])


def _say_done(n_rows: int, device: str, classes: list[Any] | None, output: str, warnings: list[str]) -> None:
    text = f"Predicted {n_rows:,} rows on {device}"
    if classes and output == "scores" and len(classes) == 2:
        text += f"; a positive score means {classes[1]}"
    elif classes and output in ("scores", "probabilities"):
        text += "; the columns are " + ", ".join(map(str, classes))
    say("\n".join([text, *(f"Warning: {warning}" for warning in warnings)]))


def _say_scores(model: Model, truth: Array, labels: Array, scores: Array, probabilities: Array | None = None) -> None:
    try:
        measures = evaluate(model.task, model.classes, truth, labels, scores, None, probabilities, model.positive)
    except InvalidInput as error:  # unusable labels lose only the score, not the predictions
        say(f"Warning: no scores: {error}")
        return
    say(describe_scores(measures))
    if strangers := measures.get("unknown_labels"):
        examples = ", ".join(map(str, strangers["examples"]))
        say(f"Warning: {strangers['rows']:,} rows have labels that the model does not know: {examples}")
