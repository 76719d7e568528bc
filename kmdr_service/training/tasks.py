"""What every way to train does in a task: its share of the work, its rows on a backend, and where the time went."""

import math
import os
import platform
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.kernels import InputTransform
from kmdr_service.backends.protocol import Backend
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.sampling import distinct
from kmdr_service.preprocessing.preparation import Preparation
from kmdr_service.solver.kernel_matrix import KernelMatrix, fast_limit_for
from kmdr_service.solver.stopping import Stopping
from kmdr_service.training.footprint import TASK_ROW_BYTES
from kmdr_service.training.kernel import FittedKernel
from kmdr_service.training.problems import Problem, Problems

TASK_VARIABLES = 1 << 19
_LEAST_COUNTED = 256  # variables; a smaller member costs as much, since it scores every validation row


class Share(NamedTuple):
    """The draws of one problem that fall to a task."""

    number: int  # of the problem in its fit
    problem: Problem
    members: range


@dataclass(frozen=True, eq=False)
class SolverSetup:
    """What all the tasks of a fit share."""

    preparation: Preparation
    transform: InputTransform
    stopping: Stopping
    largest_cost: float
    precise: bool = False  # float64, whether or not a task's own rows call for it

    @classmethod
    def of(
        cls, problems: Problems, kernel: FittedKernel, deadline: float, steps_a_variable: float = math.inf
    ) -> "SolverSetup":
        params = problems.params
        gap = params.gap if params.refine and kernel.transform.kernel.is_definite else 0.0
        stopping = Stopping(
            problems.tol,
            gap,
            deadline,
            params.pair_selection,
            params.random_state or 0,
            steps_a_variable,
            max_steps=params.max_steps or math.inf,
        )
        return cls(kernel.preparation, kernel.transform, stopping, float(problems.costs.max()))

    def fast_limit(self, rows: Chunk) -> float:
        largest_box = self.largest_cost * (1.0 if rows.weights is None else float(rows.weights.max()))
        return -math.inf if self.precise else fast_limit_for(self.stopping.tol, largest_box)

    def load(self, backend: Backend, rows: Chunk, usage: "Usage") -> KernelMatrix:
        with usage.timing("load"):
            kernel = KernelMatrix(backend, self.preparation.apply(rows.X), self.transform, self.fast_limit(rows))
            kernel.check_range()
        return kernel


@dataclass(eq=False)
class Usage:
    """Where and how work was done, for the report."""

    seconds: Counter[tuple[str, str]] = field(default_factory=Counter)  # by stage and process
    devices: set[tuple[str, str, bool]] = field(default_factory=set)  # kind, description, and whether in float64

    @classmethod
    def join(cls, parts: Sequence["Usage"]) -> "Usage":
        return cls(sum((part.seconds for part in parts), Counter()), {it for part in parts for it in part.devices})

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[stage, f"{platform.node()}:{os.getpid()}"] += time.perf_counter() - began  # type: ignore[assignment]

    def longest(self) -> dict[str, float]:
        """For each stage, the most time that any one process spent on it."""
        return {stage: seconds for (stage, _), seconds in sorted(self.seconds.items(), key=lambda item: item[1])}


@dataclass(frozen=True, eq=False)
class TaskRows:
    """The rows that a task's shares have drawn, each held once."""

    shares: list[Share]
    places: list[Array]  # for each share, (draws, size): where its rows are in `rows`
    numbers: Array  # sorted: the number of each of `rows` in the data set
    rows: Chunk
    usage: Usage = field(default_factory=Usage)


def divide(
    problems: Sequence[Problem], wave: range, n_rows: int, setup: SolverSetup, workers: int
) -> list[list[Share]]:
    """Deal the problems' draws in `wave` out to tasks, in order: one for each worker, and more if memory needs them."""
    per_task = problems[0].params.subsamples_per_task
    variables = sum(len(wave[: max(it.members - wave.start, 0)]) * max(it.variables, _LEAST_COUNTED) for it in problems)
    room = min(TASK_VARIABLES, math.ceil(variables / workers))
    row_bytes = 8 * setup.transform.row_values
    if n_rows * row_bytes > TASK_ROW_BYTES:
        room = min(room, TASK_ROW_BYTES // row_bytes)
    tasks: list[list[Share]] = []
    left = 0
    for number, problem in enumerate(problems):
        first, stop = wave.start, min(wave.stop, problem.members)
        size = 1 if per_task else max(problem.variables, _LEAST_COUNTED)
        while first < stop:
            if left <= 0:
                tasks.append([])
                left = per_task or room
            count = min(stop - first, math.ceil(left / size))
            tasks[-1].append(Share(number, problem, range(first, first + count)))
            first, left = first + count, left - count * size
    return tasks


def rows_at(dataset: Dataset, wanted: Array) -> tuple[Array, Array, Chunk]:
    """The distinct row numbers in `wanted`, the place of each wanted one among them, and their rows."""
    numbers, places = distinct(wanted, dataset.n_rows)
    return numbers, places, dataset.load() if len(numbers) == dataset.n_rows else dataset.take(numbers)


def draw_rows(dataset: Dataset, shares: list[Share]) -> TaskRows:
    """The `sample` task. It reads only the rows that are drawn."""
    usage = Usage()
    with usage.timing("sample"):
        draws = [share.problem.draw(dataset, share.members) for share in shares]
        numbers, flat, rows = rows_at(dataset, np.concatenate([draw.ravel() for draw in draws]))
        parts = np.split(flat, np.cumsum([draw.size for draw in draws])[:-1])
        places = [part.reshape(draw.shape) for part, draw in zip(parts, draws, strict=True)]
    return TaskRows(shares, places, numbers, rows, usage)
