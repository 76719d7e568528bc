"""A resident model. Small requests that arrive while its device is busy are answered by one call."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.formats.data import align_features
from kmdr_service.service.metrics import Metrics
from kmdr_service.svm.dataset import Dataset
from kmdr_service.svm.metrics import evaluate
from kmdr_service.svm.predictor import Predictor

MAX_BATCH_ROWS = 4_096
MAX_SCORES = 50_000_000  # rows x classes in one answer
_OUTPUTS_PER_CALL = 2**24  # rows x pairs of classes: bounds what a call holds beyond its answer


class Answer(NamedTuple):
    predictions: Array
    scores: Array
    probabilities: Array | None = None

    @staticmethod
    def join(parts: "Iterable[Answer]") -> "Answer":
        named = [part.by_name() for part in parts]
        if len(named) == 1:
            return Answer(**named[0])
        return Answer(**{name: np.concatenate([part[name] for part in named]) for name in named[0]})

    def by_name(self) -> dict[str, Array]:
        return {name: values for name, values in self._asdict().items() if values is not None}

    def rows(self, start: int, stop: int) -> "Answer":
        return Answer(**{name: values[start:stop] for name, values in self.by_name().items()})


class _Waiting(NamedTuple):
    X: Array
    answer: Future[Answer]


class ResidentModel:
    def __init__(self, model_id: str, predictor: Predictor, metrics: Metrics) -> None:
        self.id = model_id
        self.model = model = predictor.model
        self.device = predictor.device
        self.nbytes = predictor.nbytes + model.support_vectors.nbytes + model.dual_coef.nbytes
        self.classes = None if model.classes is None else model.classes.tolist()
        self._predictor = predictor
        self._metrics = metrics
        self._lock = threading.Lock()
        self._waiting: deque[_Waiting] = deque()
        self._is_draining = False

    def check_size(self, rows: int, max_rows: int) -> None:
        limit = min(max_rows, MAX_SCORES // len(self.classes or [None]))
        if rows > limit:
            raise LimitExceeded(f"a request to this model may hold {limit:,} rows; send them in several requests")

    def predict(self, X: Array) -> Answer:
        """Answer on this thread, with probabilities if the model has them."""
        self._metrics.predictions.inc()
        return self._compute(X)

    def submit(self, X: Array, threads: Executor) -> Future[Answer]:
        """Answer on one of `threads`, together with whatever else is waiting. Nothing waits for a batch to fill."""
        self._metrics.predictions.inc()
        request = _Waiting(X, Future())
        with self._lock:
            self._waiting.append(request)
            was_draining, self._is_draining = self._is_draining, True
        if not was_draining:
            threads.submit(self._drain, threads)
        return request.answer

    def evaluate(self, dataset: Dataset) -> dict[str, Any]:
        model = self.model
        if not dataset.has_labels and model.task != "one_class":
            raise InvalidInput("this data set has no labels to compare the predictions with")
        parts: list[Answer] = []
        labels, weights = [], []
        for chunk in map(dataset.chunk, range(dataset.n_chunks)):
            X = align_features(chunk.X, dataset.columns, model.columns, model.n_features)
            parts += self._slices(X, probabilities=False)
            labels += [] if chunk.y is None else [chunk.y]
            weights += [] if chunk.weights is None else [chunk.weights]
        predictions, scores, _ = Answer.join(parts)
        y, row_weights = (np.concatenate(arrays) if arrays else None for arrays in (labels, weights))
        return evaluate(model.task, model.classes, y, predictions, scores, row_weights)

    def _slices(self, X: Array, probabilities: bool) -> Iterator[Answer]:
        step = max(1, _OUTPUTS_PER_CALL // len(self.model.intercept))
        for start in range(0, max(len(X), 1), step):
            result = self._predictor.predict(X[start : start + step], probabilities)
            yield Answer(result.labels, result.scores, result.probabilities)

    def _compute(self, X: Array) -> Answer:
        answer = Answer.join(self._slices(X, probabilities=self.model.sigmoids is not None))
        self._metrics.batches.inc()
        self._metrics.predicted_rows.inc(len(X))
        return answer

    def _drain(self, threads: Executor) -> None:
        batch: list[_Waiting] = []
        rows = 0
        with self._lock:
            while self._waiting and rows < MAX_BATCH_ROWS:
                request = self._waiting.popleft()
                if request.answer.set_running_or_notify_cancel():
                    batch.append(request)
                    rows += len(request.X)
        if batch:
            self._answer(batch)
        with self._lock:
            self._is_draining = has_more = bool(self._waiting)
        if has_more:
            threads.submit(self._drain, threads)  # to the back of the line: a busy model must not starve the others

    def _answer(self, batch: list[_Waiting]) -> None:
        try:
            answer = self._compute(batch[0].X if len(batch) == 1 else np.concatenate([request.X for request in batch]))
        except Exception as error:
            if len(batch) == 1:
                batch[0].answer.set_exception(error)
            else:  # one request's bad row must not fail its neighbours
                for request in batch:
                    self._answer([request])
            return
        start = 0
        for request in batch:
            request.answer.set_result(answer.rows(start, start + len(request.X)))
            start += len(request.X)
