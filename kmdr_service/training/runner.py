"""Where the tasks of a run are carried out."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from kmdr_service.arrays import Array
from kmdr_service.backends import get_backend, unused_gpu
from kmdr_service.backends.kernels import InputTransform
from kmdr_service.backends.protocol import Backend, Device
from kmdr_service.data.dataset import Dataset, MemoryDataset
from kmdr_service.runtime.memory import SURELY_FITS, available_bytes, check_room
from kmdr_service.training.diagnostics.validation_rows import ValidationRows
from kmdr_service.training.footprint import largest_task
from kmdr_service.training.mean_rule.members import solve_members
from kmdr_service.training.mean_rule.partial_sums import PartialSums, merge
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Plan
from kmdr_service.training.refit.limits import check_refit
from kmdr_service.training.refit.sample import Sample
from kmdr_service.training.refit.workspace import Crew, LocalCrew, Workspace
from kmdr_service.training.tasks import Share, SolverSetup, draw_rows

Argument = TypeVar("Argument")
Result = TypeVar("Result")
MEAN_FAN_IN = 8


class Shardable(NamedTuple):
    """Enough of a task's largest QP to tell whether to spread its rows over several workers."""

    some_rows: Array
    transform: InputTransform
    variables: int


class Runner:
    """Carries tasks out in this process. `cluster.runner` overrides its methods to place them on Dask workers."""

    def __init__(self, device: Device = "auto") -> None:
        self._backend, self._device = get_backend(device), device
        self.own_device = device  # for the little that the calling process computes itself

    def workers(self) -> int:
        return 1

    def unused_gpu(self) -> str | None:
        """The warning, if "auto" has to pass over a GPU of this machine."""
        return unused_gpu() if self._device == "auto" else None

    def device_bytes(self) -> int:
        """The free memory of the device that would hold a refit's matrix."""
        return self._backend.free_bytes()

    def check_memory(self, dataset: Dataset, plan: Plan) -> None:
        """Raise LimitExceeded if a task cannot fit where it would run."""
        check_refit(dataset, plan, self.device_bytes)
        n_bytes, what, remedy = largest_task(dataset, plan)
        # Of the three copies, a GPU holds two, and the caller may have the other already.
        copies = (not isinstance(dataset, MemoryDataset)) + 2 * (self._backend.device == "cpu")
        if n_bytes > SURELY_FITS:
            check_room(n_bytes * copies // 3, available_bytes(), what, f": {remedy}")

    def sum_members(
        self,
        dataset: Dataset,
        tasks: Sequence[list[Share]],
        setup: SolverSetup,
        validation: ValidationRows | None,
        monitor: Monitor,
        on_done: Callable[[Callable[[], PartialSums]], None],
    ) -> PartialSums:
        """The mean rule's graph. `on_done` hears of each task in order, and may fetch its result, then or later."""
        parts: list[PartialSums] = []
        for shares in tasks:
            part = solve_members(self._backend, draw_rows(dataset, shares), setup, validation, monitor)
            on_done(lambda part=part: part)  # type: ignore[misc]
            parts = [*parts, part] if len(parts) < MEAN_FAN_IN else [merge(*parts, part)]
        return merge(*parts)

    def map(
        self,
        name: str,
        work: Callable[[Backend, Dataset, Argument, Monitor], Result],
        dataset: Dataset,
        arguments: Sequence[Argument],
        monitor: Monitor,
        on_done: Callable[[int], None],
        shardable: Shardable | None = None,
    ) -> list[Result]:
        """A task called `name` for each argument, with the whole data set in reach. `on_done` counts those ended."""
        results = []
        for argument in arguments:
            results.append(work(self._backend, dataset, argument, monitor))
            on_done(len(results))
        return results

    @contextlib.contextmanager
    def crew(self, dataset: Dataset, workspace: Workspace, sample: Sample, monitor: Monitor) -> Iterator[Crew]:
        """For the passes and steps of one refit."""
        try:
            yield LocalCrew(self._backend, dataset, workspace, sample, monitor)
        finally:
            workspace.clear()
