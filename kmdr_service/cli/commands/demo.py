"""`kmdr demo`."""

import argparse
import json
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from kmdr_service.cli.console import say
from kmdr_service.cli.on_server import train_on_server
from kmdr_service.cli.options import add_options, given_values
from kmdr_service.cli.scores import describe_scores
from kmdr_service.cli.training import DATA_HELP, add_request_options, read_request, show_outcome
from kmdr_service.client import Client
from kmdr_service.examples import customers
from kmdr_service.examples.files import write_examples
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.service.settings import Settings
from kmdr_service.training.params import Params, parse

OFFERED_SETTINGS = ("device", "workers", "dashboard_port")
RING_ROWS = [[0.0, 1.0], [2.0, 0.0]]  # one on each ring
# These say what is wanted of the model. Any other parameter says how to train it, and so turns auto off.
GO_WITH_AUTO = {
    "random_state",
    "max_time",
    "class_weight",
    "probability",
    "positive_label",
    "threshold",
    "missing",
    "nu",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", type=Path, nargs="?", help=f"{DATA_HELP} Default: a generated table.")
    parser.add_argument("--keep", action="store_true", help="Keep the service running afterwards, until Ctrl-C.")
    parser.add_argument("--port", metavar="N", default=0, help="The service's port. Default: a free one.")
    add_options(
        parser, "service", Settings, skip=[name for name in Settings.model_fields if name not in OFFERED_SETTINGS]
    )
    add_request_options(parser, needs_model_file=False)
    parser.epilog = "The demo runs auto, unless --no-auto or a parameter such as --C or -k is given."


def run(arguments: argparse.Namespace) -> None:
    params = given_values(arguments, Params)
    is_as_generated = arguments.task == "classification" and not given_values(arguments, ColumnOptions)
    # Without DATA, options that name columns or classes are about the rings of `kmdr example`.
    suits_table = is_as_generated and "class_weight" not in params
    params.setdefault("auto", params.keys() <= GO_WITH_AUTO and bool(arguments.data or suits_table))
    is_table = not arguments.data and suits_table and params["auto"]
    if is_table:
        params.setdefault("positive_label", "left")
    with tempfile.TemporaryDirectory(prefix="kmdr-demo-") as folder:
        data, test = (arguments.data, None) if arguments.data else write_examples(Path(folder), table=is_table)
        request = read_request(arguments, data, params)
        # Override the KMDR_ variables, so that a demo touches no real data directory or cluster.
        apart = {"host": "127.0.0.1", "data_dir": Path(folder) / "data", "scheduler": None}
        settings = parse(Settings, apart | given_values(arguments, Settings))
        say("Starting the service; the first start on a machine compiles the kernels")

        from kmdr_service.api.server import running

        with running(settings) as url, Client(url) as client:
            _say_cluster(client)
            outcome = train_on_server(request, client)
            show_outcome(request, outcome, arguments)
            if test and is_as_generated and outcome.model_id and not arguments.json:
                _try_model(client, outcome.model_id, test, customers.SAMPLE_ROWS if is_table else RING_ROWS)
            if not arguments.keep:
                say("Next: kmdr demo --keep leaves the web page open, and kmdr serve keeps its data")
                return
            with suppress(KeyboardInterrupt):
                say(f"The web page is at {url}; Ctrl-C stops the service and removes its data")
                threading.Event().wait()


def _say_cluster(client: Client) -> None:
    cluster = client.cluster()
    say(f"Service: {client.url}    Dask dashboard: {cluster['dashboard']}")
    for worker in cluster["workers"]:
        say(f"Worker {worker['name']}: {worker['device_name']}")


def _try_model(client: Client, model_id: str, test: Path, rows: list[Any]) -> None:
    scores = client.evaluate(model_id, client.upload(test)["id"])
    answer = client.predict(model_id, rows)
    print(f"\nUnseen:     {describe_scores(scores)}")
    print(f"Predicted:  {json.dumps(answer['predictions'])} for {json.dumps(rows)}, on {answer['device']}", flush=True)
