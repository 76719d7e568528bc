"""What `auto`, `train`, `search` and `demo` share: their options, and the showing of a result."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from kmdr_service.backends.protocol import Device
from kmdr_service.cli.again import describe_again
from kmdr_service.cli.console import printable, say
from kmdr_service.cli.options import add_options, given_values
from kmdr_service.cli.output_file import check_output
from kmdr_service.cli.summary import describe_report
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.readers import FORMATS
from kmdr_service.model.model import Task
from kmdr_service.training.params import Params, Plan, parse

DATA_HELP = f"{FORMATS}."


@dataclass(frozen=True)
class Request:
    data: Path
    columns: ColumnOptions
    plan: Plan
    model_file: Path | None

    @property
    def finds_task(self) -> bool:
        return self.plan.params.auto and "task" not in self.plan.model_fields_set


@dataclass(frozen=True)
class Outcome:
    report: dict[str, Any]
    classes: list[Any] | None
    threshold: float | None
    model_id: str | None = None  # where a server holds the model


class _GivenTask(argparse.Action):
    def __call__(self, _parser: Any, arguments: argparse.Namespace, task: Any, _option: str | None = None) -> None:
        arguments.task, arguments.is_task_given = task, True


def add_request_options(
    parser: argparse.ArgumentParser, *, needs_model_file: bool, grid: Sequence[str] = (), skip: Sequence[str] = ()
) -> None:
    parser.add_argument(
        "-o", dest="model_file", metavar="MODEL", type=Path, required=needs_model_file, help="The model file to write."
    )
    parser.add_argument(
        "--task",
        choices=get_args(Task),
        action=_GivenTask,
        default="classification",
        help="Default: classification, but auto finds it from the label.",
    )
    parser.set_defaults(is_task_given=False)
    parser.add_argument("--test-fraction", metavar="X", help=Plan.model_fields["test_fraction"].description)
    parser.add_argument("--json", action="store_true", help="Print the whole report as JSON.")
    add_options(parser, "parameters", Params, skip=skip, repeatable=grid, negatable=True)
    add_options(parser, "columns", ColumnOptions)


def add_place_options(parser: argparse.ArgumentParser) -> None:
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--device", choices=get_args(Device), default="auto", help="Default: the GPU if there is one.")
    place.add_argument("--server", metavar="URL", help="Train on a running service, with the key in KMDR_API_KEY.")


def read_request(
    arguments: argparse.Namespace, data: Path, params: dict[str, Any], search: dict[str, Any] | None = None
) -> Request:
    plan = {"params": parse(Params, params), "test_fraction": arguments.test_fraction}
    plan |= {"task": arguments.task} if arguments.is_task_given else {}
    columns = parse(ColumnOptions, given_values(arguments, ColumnOptions))
    request = Request(data, columns, parse(Plan, plan | {"search": search}), arguments.model_file)
    if not data.exists():
        raise InvalidInput(f"{data}: no such file")
    if request.model_file:
        check_output(request.model_file, inputs=[data])
    return request


def show_outcome(request: Request, outcome: Outcome, arguments: argparse.Namespace) -> None:
    report = outcome.report
    if arguments.json:
        print(json.dumps(report), flush=True)
    else:
        again = f"\n\n{describe_again(arguments, report)}" if "auto" in report and arguments.data else ""
        print(printable(describe_report(report, outcome.classes, outcome.threshold) + again), flush=True)
    for number, warning in enumerate(report["warnings"]):
        # A fit in this process has logged an unused GPU before its start.
        if outcome.model_id or report["warning_codes"][number] != "gpu_unused":
            say(f"Warning: {warning}")
    if request.model_file:
        say(f"Wrote {request.model_file}")
