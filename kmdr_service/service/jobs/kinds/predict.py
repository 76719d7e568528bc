"""The job that scores a stored data set on the workers, and keeps the table of its predictions."""

import os
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from typing import Any, Literal

from pydantic import Field

from kmdr_service.cluster.scoring import Scoring, score
from kmdr_service.formats.limits import MAX_COLUMNS
from kmdr_service.formats.prediction_table import PREDICTION, Part, write_parquet
from kmdr_service.formats.stored_rows import chunk_for_model, kept_warnings
from kmdr_service.model.inputs import Inputs
from kmdr_service.service.jobs.results import file_checksum
from kmdr_service.service.jobs.work import Attempt, Resources, Work
from kmdr_service.service.naming import Naming
from kmdr_service.service.records import JobRecord

_KEEP = "The columns to stand beside the predictions; by default the identifiers."


class PredictionRequest(Naming):
    """A model, and a data set to score with it."""

    kind: Literal["predict"]
    model_id: str = Field(description="A model's id, or an alias, which is looked up at once.")
    dataset_id: str
    keep: list[str] | None = Field(default=None, max_length=MAX_COLUMNS, description=_KEEP)


class PredictionJob(JobRecord):
    """A scoring job. Its `report` has the table's `rows` and `header`, the `device`, `times` and `warnings`."""

    kind: Literal["predict"] = "predict"
    model_id: str
    model_name: str | None = Field(default=None, description="What the model was called at submission.")
    keep: list[str] | None = Field(default=None, description=_KEEP)


class Predicting(Work):
    Request = PredictionRequest
    Record = PredictionJob

    @classmethod
    def new_record(cls, job_id: str, request: PredictionRequest, resources: Resources) -> PredictionJob:
        model = resources.models.get(request.model_id)
        return PredictionJob(
            id=job_id, model_id=model.id, model_name=model.title, dataset_id=request.dataset_id, keep=request.keep
        )

    def __init__(self, record: PredictionJob, resources: Resources, held: ExitStack) -> None:
        self._record, self._resources = record, resources
        model_file = held.enter_context(resources.models.using(record.model_id))
        dataset = held.enter_context(resources.datasets.using(record.dataset_id))
        self._scoring = Scoring(model_file, dataset, record.keep, resources.settings.device)

    def check(self) -> None:
        dataset, inputs = self._scoring.dataset, Inputs.of(self._resources.models.read(self._record.model_id))
        chunk_for_model(dataset.rows_with_ids(0, 0, 1), dataset.columns, inputs, self._record.keep)

    def run(self, attempt: Attempt) -> None:
        store, report = self._resources.store, dict[str, Any]()
        with store.scratch() as scratch:
            with (scratch / "table").open("wb") as file, closing(self._parts(attempt, report)) as parts:
                write_parquet(parts, file)
                file.flush()
                os.fsync(file.fileno())
            with (scratch / "table").open("rb") as written:
                crc32 = file_checksum(written)
            (scratch / "table").replace(store.result_file(self._record.id))
        attempt.succeed({"report": report, "result_crc32": crc32})

    def _parts(self, attempt: Attempt, report: dict[str, Any]) -> Generator[Part]:
        """The table. Once it has ended, `report` is filled in."""
        model = self._resources.models.read(self._record.model_id)
        inputs, n_classes = Inputs.of(model), 0 if model.classes is None else len(model.classes)
        del model  # only the workers need its vectors
        counter, rows, began = inputs.counter(), 0, time.perf_counter()

        def show_progress() -> None:
            event: Any = {"stage": "predict", "fraction": rows / self._scoring.dataset.n_rows, "rows": rows}
            attempt.monitor.progress(event)

        show_progress()
        with closing(score(attempt.client, self._scoring, n_classes, attempt.monitor)) as results:
            for scored in results:
                yield from scored.parts
                counter.merge(scored.counter)
                rows += sum(len(part[PREDICTION]) for part in scored.parts)
                show_progress()
        header = list(scored.parts[0])
        notes = inputs.warnings(scored.width) + kept_warnings(header, self._scoring.dataset.columns)
        report |= {
            "rows": rows,
            "header": header,
            "device": scored.device,
            "times": {"total": time.perf_counter() - began},
            "warnings": notes + counter.warnings(),
        }


WORK = Predicting
