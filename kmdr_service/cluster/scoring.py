"""Scores a stored data set on the workers: one `predict` task for each run of rows."""

import itertools
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kmdr_service.backends import get_backend
from kmdr_service.backends.protocol import Device
from kmdr_service.cluster.link import Link, linked, wait_for
from kmdr_service.formats.chunk_store import StoredDataset
from kmdr_service.formats.models.files import read_model
from kmdr_service.formats.prediction_table import Part, table_part
from kmdr_service.formats.stored_rows import chunk_for_model
from kmdr_service.model.filled_cells import FilledCells
from kmdr_service.model.predictor import Predictor
from kmdr_service.runtime.memory import KEPT_DEVICE_MEMORY
from kmdr_service.training.footprint import rows_bytes
from kmdr_service.training.monitor import Monitor

TASKS_A_WORKER = 16  # enough to balance the workers and to show progress
MIN_TASK_ROWS = 4_096  # each task loads the model, which must stay a small share of its time
MAX_TASK_VALUES = 1 << 22  # rows x classes in a task's result
_STEP_ROWS = 16_384  # between two looks for a cancellation


@dataclass(frozen=True)
class Scoring:
    """Tasks open the model and the rows themselves, so that Dask can repeat those of a dead worker."""

    model_file: Path
    dataset: StoredDataset
    keep: Sequence[str] | None
    device: Device


@dataclass(frozen=True)
class Scored:
    """The result of one task."""

    parts: list[Part]
    counter: FilledCells
    width: int  # of the rows as the model took them
    device: str


def score(client: Any, scoring: Scoring, n_classes: int, monitor: Monitor) -> Generator[Scored]:
    """The results in the order of the rows. Only two tasks a worker run ahead of the caller, which bounds memory."""
    running, numbers = deque[Any](), itertools.count()

    def oldest() -> Scored:
        wait_for(running[0], monitor)
        scored: Scored = running[0].result()
        running.popleft().release()
        return scored

    workers = max(len(client.nthreads()), 1)
    rows = max(MIN_TASK_ROWS, scoring.dataset.n_rows // (TASKS_A_WORKER * workers))
    rows = min(rows, MAX_TASK_VALUES // max(n_classes, 1))
    n_bytes = 3 * scoring.model_file.stat().st_size + rows_bytes(scoring.dataset, min(rows, _STEP_ROWS))
    with linked(client, monitor, n_bytes) as link:
        try:
            for index, summary in enumerate(scoring.dataset.summaries):
                for start in range(0, summary.rows, rows):
                    if len(running) >= 2 * workers:
                        yield oldest()
                    monitor.check()
                    key = link.key("predict", next(numbers), workers)
                    running.append(client.submit(_predict, scoring, link, index, start, start + rows, key=key))
            while running:
                yield oldest()
        finally:
            for future in running:
                future.release()  # which cancels its task


def _predict(scoring: Scoring, link: Link, index: int, start: int, stop: int) -> Scored:
    try:
        with link.task() as monitor:
            return _score_rows(scoring, monitor, index, start, stop)
    finally:
        get_backend(scoring.device).release_memory(beyond=KEPT_DEVICE_MEMORY)


def _score_rows(scoring: Scoring, monitor: Monitor, index: int, start: int, stop: int) -> Scored:
    dataset, model = scoring.dataset, read_model(scoring.model_file)
    predictor = Predictor(model, scoring.device)
    parts, counter = [], predictor.inputs.counter()
    for first in range(start, min(stop, dataset.summaries[index].rows), _STEP_ROWS):
        monitor.check()
        stored = dataset.rows_with_ids(index, first, min(first + _STEP_ROWS, stop))
        place = int(dataset.row_starts[index]) + first
        rows = chunk_for_model(stored, dataset.columns, predictor.inputs, scoring.keep, place)
        prediction = predictor.predict(rows.X, probabilities=model.sigmoids is not None)
        counter.add(rows.X)
        parts.append(table_part(rows.ids, prediction.labels, prediction.probabilities, model.classes))
    return Scored(parts, counter, rows.X.shape[1], predictor.device)
