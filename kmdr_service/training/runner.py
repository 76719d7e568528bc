"""Where the tasks of a job run. `cluster.runner` places the same functions on Dask workers."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from kmdr_service.backends import get_backend
from kmdr_service.backends.protocol import Backend, Device
from kmdr_service.data.dataset import Dataset
from kmdr_service.training.mean_rule.members import Piece, Setting, draw_sample, solve_sample
from kmdr_service.training.mean_rule.partial_sums import PartialSums, merge
from kmdr_service.training.monitor import Monitor

Job = TypeVar("Job")
Result = TypeVar("Result")
MEAN_FAN_IN = 8


class Runner(Protocol):
    own_device: Device  # for the little that the calling process computes itself

    def workers(self) -> int: ...

    def tally(
        self,
        dataset: Dataset,
        tasks: Sequence[list[Piece]],
        setting: Setting,
        monitor: Monitor,
        on_done: Callable[[Callable[[], PartialSums]], None],
    ) -> PartialSums:
        """Sample, solve and add up. `on_done` hears of each task in order, and may fetch its result, then or later."""

    def map(
        self,
        name: str,
        work: Callable[[Backend, Dataset, Job, Monitor], Result],
        dataset: Dataset,
        jobs: Sequence[Job],
        monitor: Monitor,
        on_done: Callable[[int], None],
    ) -> list[Result]:
        """Run `work` on each job, with the whole data set within reach. `on_done` is told how many have ended."""


class LocalRunner:
    def __init__(self, device: Device = "auto") -> None:
        self._backend, self.own_device = get_backend(device), device

    def workers(self) -> int:
        return 1

    def tally(
        self,
        dataset: Dataset,
        tasks: Sequence[list[Piece]],
        setting: Setting,
        monitor: Monitor,
        on_done: Callable[[Callable[[], PartialSums]], None],
    ) -> PartialSums:
        parts: list[PartialSums] = []
        for pieces in tasks:
            part = solve_sample(self._backend, draw_sample(dataset, pieces), setting, monitor)
            on_done(lambda part=part: part)  # type: ignore[misc]
            parts = [*parts, part] if len(parts) < MEAN_FAN_IN else [merge(*parts, part)]
        return merge(*parts)

    def map(
        self,
        name: str,
        work: Callable[[Backend, Dataset, Job, Monitor], Result],
        dataset: Dataset,
        jobs: Sequence[Job],
        monitor: Monitor,
        on_done: Callable[[int], None],
    ) -> list[Result]:
        results = []
        for job in jobs:
            results.append(work(self._backend, dataset, job, monitor))
            on_done(len(results))
        return results
