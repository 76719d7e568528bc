"""A resident model. Small requests that arrive while its device is busy are answered by one call."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.errors import LimitExceeded
from kmdr_service.model.model import Model
from kmdr_service.model.predictor import Predictor
from kmdr_service.service.prometheus import Metrics
from kmdr_service.service.records import public_width

MAX_BATCH_ROWS = 4_096
MAX_SCORES = 50_000_000  # rows x classes in one answer
# A batch this small runs on the event loop while its model keeps answering this fast: a hop to a thread and back
# would cost as much as the work. One slow answer, from a busy device, sends the next ones to a thread again.
_QUICK_ROWS = 16
_QUICK_SECONDS = 0.001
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
    answer: asyncio.Future[Answer | Exception]


class ResidentModel:
    def __init__(self, model_id: str, model: Model, predictor: Predictor, metrics: Metrics) -> None:
        self.id = model_id
        self.model = model
        self.inputs = predictor.inputs
        self.public_width = public_width(model.columns, model.n_features)
        self.device = predictor.device
        self.nbytes = predictor.nbytes + model.support_vectors.nbytes + model.dual_coef.nbytes
        if model.scaling:  # of sparse rows, it can be far larger than the model's file
            self.nbytes += model.scaling.offset.nbytes + model.scaling.factor.nbytes
        if predictor.model is not model:
            self.nbytes += predictor.model.support_vectors.nbytes
        self.classes = None if model.classes is None else model.classes.tolist()
        self._predictor = predictor
        self._metrics = metrics
        self._waiting: deque[_Waiting] = deque()
        self._draining: asyncio.Task[None] | None = None
        self._last_seconds = math.inf

    def check_size(self, rows: int, max_rows: int) -> None:
        limit = min(max_rows, MAX_SCORES // len(self.classes or [None]))
        if rows > limit:
            raise LimitExceeded(f"a request to this model may hold {limit:,} rows; send them in several requests")

    def warnings(self, X: Array) -> list[str]:
        """About these rows: their blanks, their unseen values, or their width."""
        counter = self.inputs.counter()
        counter.add(X)
        return [*self.inputs.warnings(X.shape[1]), *counter.warnings()]

    def predict(self, X: Array) -> Answer:
        """Answer on this thread, with probabilities if the model has them."""
        self._metrics.predictions.inc()
        return self._compute(X)

    async def predict_batched(self, X: Array, threads: Executor) -> Answer:
        """Answer together with whatever else is waiting on this event loop. Nothing waits for a batch to fill."""
        self._metrics.predictions.inc()
        request = _Waiting(X, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain(threads))
        answer = await request.answer
        if isinstance(answer, Exception):
            raise answer
        return answer

    def slices(self, X: Array, probabilities: bool) -> Iterator[Answer]:
        """Answer a few rows at a time, outside the counts of predictions."""
        step = max(1, _OUTPUTS_PER_CALL // len(self.model.intercept))
        for start in range(0, max(len(X), 1), step):
            result = self._predictor.predict(X[start : start + step], probabilities)
            yield Answer(result.labels, result.scores, result.probabilities)

    def _compute(self, X: Array) -> Answer:
        answer = Answer.join(self.slices(X, probabilities=self.model.sigmoids is not None))
        self._metrics.batches.inc()
        self._metrics.predicted_rows.inc(len(X))
        return answer

    async def _drain(self, threads: Executor) -> None:
        try:
            while self._waiting:
                batch, rows = [], 0
                while self._waiting and rows < MAX_BATCH_ROWS:
                    batch.append(self._waiting.popleft())
                    rows += len(batch[-1].X)
                inputs = [request.X for request in batch]
                if rows <= _QUICK_ROWS and self._last_seconds < _QUICK_SECONDS:
                    answers = self._answer(inputs)
                else:
                    answers = await asyncio.wrap_future(threads.submit(self._answer, inputs))
                for request, answer in zip(batch, answers, strict=True):
                    if not request.answer.cancelled():
                        request.answer.set_result(answer)
        finally:
            self._draining = None

    def _answer(self, inputs: list[Array]) -> list[Answer | Exception]:
        start = time.perf_counter()
        try:
            answer = self._compute(np.concatenate(inputs))
        except Exception as error:
            # Retry each request alone, so that a bad row or another width fails only the request that has it.
            return [error] if len(inputs) == 1 else [self._answer([X])[0] for X in inputs]
        self._last_seconds = time.perf_counter() - start
        if len(inputs) == 1:
            return [answer]
        return [answer.rows(*ends) for ends in pairwise(accumulate(map(len, inputs), initial=0))]
