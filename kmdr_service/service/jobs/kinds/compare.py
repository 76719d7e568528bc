"""The job that scores several models on the same rows, none of which any of them was trained on."""

import dataclasses
import time
from collections import Counter
from contextlib import ExitStack, suppress
from typing import Any, Literal

import numpy as np
from pydantic import Field

from kmdr_service.arrays import Array
from kmdr_service.cluster.runner import ClusterRunner
from kmdr_service.data.splits import Splitter
from kmdr_service.data.subset import RowSubset
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.chunk_store import StoredDataset
from kmdr_service.service.errors import NotFound
from kmdr_service.service.jobs.work import Attempt, Resources, Work
from kmdr_service.service.naming import Naming
from kmdr_service.service.records import JobRecord, ModelRecord
from kmdr_service.service.serving.evaluation import evaluate_on
from kmdr_service.training.input_checks import check, test_counts
from kmdr_service.training.params import Params, Plan, parse
from kmdr_service.training.train import train

MAX_COMPARED = 20
# The rows that `auto` holds out, so that its scores can be taken as they are.
_HELD_OUT, _MOST_HELD_OUT = 0.2, 20_000
_TRAINING = ("task", "params", "method", "converged", "stop_reason")  # what tells models of one name apart


class ComparisonRequest(Naming):
    """Models of one task, and the data set to compare them on."""

    kind: Literal["compare"]
    model_ids: list[str] = Field(min_length=2, max_length=MAX_COMPARED, description="Ids or aliases.")
    dataset_id: str = Field(description="A test set, or the set that the models were trained on.")


class ComparisonJob(JobRecord):
    """A comparison. Its `report` has the `rows`, and for each of the `models` its `scores` and `how` it got them."""

    kind: Literal["compare"] = "compare"
    model_ids: list[str]


class Comparing(Work):
    Request = ComparisonRequest
    Record = ComparisonJob

    @classmethod
    def new_record(cls, job_id: str, request: ComparisonRequest, resources: Resources) -> ComparisonJob:
        model_ids = list(dict.fromkeys(resources.models.get(name).id for name in request.model_ids))
        return ComparisonJob(id=job_id, model_ids=model_ids, dataset_id=request.dataset_id)

    def __init__(self, record: ComparisonJob, resources: Resources, held: ExitStack) -> None:
        self._resources = resources
        self._dataset = held.enter_context(resources.datasets.using(record.dataset_id))
        self._described = resources.datasets.get(record.dataset_id)
        for model_id in record.model_ids:
            held.enter_context(resources.models.using(model_id))
        self._models = [resources.models.get(model_id) for model_id in record.model_ids]
        # For each model that has seen these rows, the set that it was trained on, which may be another reading.
        self._trained_on: dict[str, StoredDataset] = {}
        for model in filter(self._has_seen_the_rows, self._models):
            with suppress(NotFound):
                self._trained_on[model.id] = held.enter_context(resources.datasets.using(model.dataset_id or ""))
        # The seed of a model that held rows out may spare it a second training.
        reports = [it.report for it in self._models if it.id in self._trained_on]
        seeds = Counter(it["params"]["random_state"] for it in list(filter(_own_scores, reports)) or reports)
        self._seed = seeds.most_common(1)[0][0] if seeds else None
        self._fraction = min(_HELD_OUT, _MOST_HELD_OUT / max(self._dataset.moments.count, 1))

    def check(self) -> None:
        if len(self._models) < 2:
            raise InvalidInput("these names are all one model; give at least two")
        if len(tasks := sorted({model.task for model in self._models})) > 1:
            raise InvalidInput(f"models of different tasks cannot be compared, and these are for {' and '.join(tasks)}")
        if len(labels := sorted({it.label for it in self._models if it.label and it.id in self._trained_on})) > 1:
            raise InvalidInput(f"these models predict different columns: {', '.join(map(repr, labels))}")
        for model in filter(self._has_seen_the_rows, self._models):
            if model.id not in self._trained_on:
                raise InvalidInput(
                    f"{model.title!r} was trained on this file, and its own data set is deleted; compare on a test file"
                )
            check(self._trained_on[model.id], self._plan(model))
        held_out = [self._held_out(dataset) for dataset in self._trained_on.values()]
        sizes = {dataset.n_rows for dataset in (self._dataset, *self._trained_on.values())}
        if len(sizes) > 1 or not all(np.array_equal(rows, held_out[0]) for rows in held_out):
            raise InvalidInput(
                "these models were trained on this file with different rows, weights, groups or order, so it has no "
                "rows that suit them all; compare on a test file"
            )

    def run(self, attempt: Attempt) -> None:
        began, lines = time.perf_counter(), list[dict[str, Any]]()
        rows = next(map(self._held_out, self._trained_on.values()), None)
        for done, model in enumerate(self._models):
            event: Any = {"stage": "compare", "fraction": done / len(self._models)}
            attempt.monitor.progress(event)
            how, scores = self._score(model, rows, attempt)
            training = {key: value for key, value in model.report.items() if key in _TRAINING}
            lines.append(
                {"model_id": model.id, "model_name": model.title, "training": training, "how": how, "scores": scores}
            )
        report = {
            "task": self._models[0].task,
            "rows": lines[0]["scores"]["rows"],
            "seed": self._seed,
            "models": lines,
            "times": {"total": time.perf_counter() - began},
            "warnings": self._warnings(lines),
        }
        attempt.succeed({"report": report})

    def _has_seen_the_rows(self, model: ModelRecord) -> bool:
        is_same_file = model.file_crc32 is not None and model.file_crc32 == self._described.file_crc32
        return model.dataset_id == self._described.id or is_same_file

    def _plan(self, model: ModelRecord) -> Plan:
        params = parse(Params, model.report["params"] | {"random_state": self._seed})
        return Plan(task=model.task, params=params, test_fraction=self._fraction)

    def _held_out(self, dataset: StoredDataset) -> Array:
        """The rows that training with `_plan` sets aside."""
        subset = RowSubset.of(dataset, by_class=self._models[0].task == "classification")
        counts = test_counts(subset.sizes, self._fraction)
        return Splitter(dataset, subset, self._seed or 0).hold_out(self._fraction, counts).rows

    def _score(self, model: ModelRecord, rows: Array | None, attempt: Attempt) -> tuple[str, dict[str, Any]]:
        resources, report = self._resources, model.report
        if model.id not in self._trained_on:
            resident, is_label_given = resources.models.load(model.id), "label" in self._described.options
            return "evaluated", evaluate_on(self._dataset, resident, is_label_given, rows, attempt.monitor.check)
        own = _own_scores(report)
        if own and rows is not None and (report["params"]["random_state"], own["rows"]) == (self._seed, len(rows)):
            return "reported", own
        runner = ClusterRunner(attempt.client, resources.settings.device, own_device=resources.settings.own_device)
        monitor = dataclasses.replace(attempt.monitor, on_progress=None, checkpoints=None)
        return "retrained", train(self._trained_on[model.id], self._plan(model), runner, monitor).report["test"]

    def _warnings(self, lines: list[dict[str, Any]]) -> list[str]:
        notes = [note for line in lines for note in line["scores"].pop("warnings", [])]
        notes += [
            f"The parameters of {model.title!r} were chosen with some of these rows, which may flatter it."
            for model, line in zip(self._models, lines, strict=True)
            if line["how"] == "retrained" and ("auto" in model.report or "search" in model.report)
        ]
        notes += [
            f"{model.title!r} was imported. If it was trained on this data set, its scores are too good."
            for model in self._models
            if self._trained_on and not model.dataset_id
        ]
        if len({str(model.positive_label) for model in self._models if model.positive_label is not None}) > 1:
            notes.append(
                "The models have different positive classes, so their precision, recall and F1 do not compare."
            )
        return list(dict.fromkeys(notes))


def _own_scores(report: dict[str, Any]) -> dict[str, Any] | None:
    return report.get("test") or report.get("auto", {}).get("scores") or None


WORK = Comparing
