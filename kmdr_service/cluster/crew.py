"""A refit on Dask. Each pass is a small graph: a `refit` task on each worker, a tree of `sum`, and then one `step`.

Each worker has a `Workspace`, which lives as long as its future and keeps that worker's blocks on its device. A point
goes out and sums come back; rows travel only when they are first dealt out. When the workers change, the blocks are
dealt again and the pass is repeated.
"""

import copy
import functools
import itertools
import operator
import time
import uuid
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker

from kmdr_service.arrays import Floats
from kmdr_service.backends import get_backend
from kmdr_service.backends.protocol import Backend, Device
from kmdr_service.cluster.dask_compat import is_connected
from kmdr_service.cluster.dask_data import DaskDataset
from kmdr_service.cluster.graph import Done, Graph, Opaque, borrowed
from kmdr_service.cluster.link import Link, wait_for
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset, MemoryDataset
from kmdr_service.runtime.clock import worked
from kmdr_service.runtime.memory import KEPT_DEVICE_MEMORY
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.refit.descent import Descent
from kmdr_service.training.refit.objective import Stage
from kmdr_service.training.refit.passes import Total
from kmdr_service.training.refit.rows import Block, Used
from kmdr_service.training.refit.sample import Sample
from kmdr_service.training.refit.workspace import OutOfTime, Step, Workspace, checking
from kmdr_service.training.runner import MEAN_FAN_IN

_WAIT_SECONDS = 0.1
_LONGEST_RUN, _RUNS_A_WORKER = 32, 8  # in chunks; the second is to share them out evenly


@dataclass(frozen=True, eq=False)
class _Post:
    """What one worker is sent at the start."""

    name: str  # of the refit
    workspace: Workspace
    source: Dataset | dict[Block, Used]  # a stored set, or the rows of its own blocks; a Dask array's come in tasks
    sample: Sample | None  # for the one that takes the steps
    backends: list[Backend] = field(default_factory=list)  # that it has used

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return _Post, (self.name, self.workspace, self.source, self.sample)

    def __del__(self) -> None:
        for backend in self.backends:
            self.workspace.clear()
            backend.release_memory(beyond=KEPT_DEVICE_MEMORY)


class _Pass(NamedTuple):
    name: str
    device: Device
    link: Link
    stage: Stage
    point: Floats
    deadline: float


@dataclass(frozen=True, eq=False)
class _Sums:
    total: Total = field(default_factory=Total)
    keepers: dict[Block, str | None] = field(default_factory=dict)  # for each block that was added, who has kept it
    is_late: bool = False

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(self.total + other.total, self.keepers | other.keepers, self.is_late or other.is_late)


@dataclass(eq=False)
class ClusterCrew:
    client: Any
    device: Device
    attempt: Callable[[Callable[[Graph], Done[Any]]], Any]  # runs a graph, and again if it loses a worker's data
    dataset: Dataset
    workspace: Workspace  # which stays empty here
    sample: Sample
    monitor: Monitor
    _name: str = field(default_factory=lambda: uuid.uuid4().hex)
    _posts: dict[str, Any] = field(default_factory=dict)  # by the worker's address; the first takes the steps
    _keepers: dict[Block, str | None] = field(default_factory=dict)  # whom to ask; None is whoever gets its chunk
    _spare: Any = None

    def sum(self, stage: Stage, point: Floats, deadline: float) -> Floats:
        sums, blocks = _Sums(), self.workspace.rows.blocks_of(stage)
        # A task leaves out a block that its worker turns out to lack.
        while waiting := [block for block in blocks if block not in sums.keepers]:
            sums += self.attempt(functools.partial(self._graph_of_pass, waiting, stage, point, deadline))
            if sums.is_late:
                raise OutOfTime
            if isinstance(self.dataset, DaskDataset):
                self._keepers = {block: sums.keepers.get(block) for block in blocks}
        return sums.total.value

    def step(self, step: Step) -> Descent:
        def run(graph: Graph) -> Any:
            self._deal(graph)
            worker, post = next(iter(self._posts.items()))
            return self._result(
                graph.submit("step", _step, post, Opaque((self.device, graph.link, step)), worker=worker)
            )

        descent: Descent | None = self.attempt(run)
        if descent is None:
            raise OutOfTime
        return descent

    def close(self) -> None:
        for future in filter(None, [self._spare, *self._posts.values()]):
            future.release()
        self._spare, self._posts = None, {}

    def _graph_of_pass(
        self, blocks: list[Block], stage: Stage, point: Floats, deadline: float, graph: Graph
    ) -> Done[_Sums]:
        self._deal(graph)
        shared, level = Opaque(_Pass(self._name, self.device, graph.link, stage, point, deadline)), []
        for worker, post in self._posts.items():
            if own := [block for block in blocks if self._keepers.get(block) == worker]:
                level.append(graph.submit("refit", _sum_own, post, Opaque(own), shared, worker=worker))
        if isinstance(self.dataset, DaskDataset) and (unkept := [it for it in blocks if not self._keepers.get(it)]):
            level += self._through_chunks(self.dataset, unkept, shared, graph)
        while len(level) > MEAN_FAN_IN:
            level = [graph.submit("sum", _add, *level[i : i + MEAN_FAN_IN]) for i in range(0, len(level), MEAN_FAN_IN)]
        return _add(*map(self._result, level))

    def _through_chunks(self, dataset: DaskDataset, blocks: list[Block], shared: Opaque, graph: Graph) -> list[Any]:
        """A task takes a run of chunks, so that computing one overlaps the arithmetic on another."""
        own = {chunk: list(it) for chunk, it in itertools.groupby(blocks, lambda block: block.chunk)}
        longest, tasks = min(max(len(own) // (_RUNS_A_WORKER * len(self._posts)), 1), _LONGEST_RUN), []
        for run in dataset.tasks.runs(own, longest):
            in_run = [block for chunk in run for block in own[chunk]]
            tasks.append(dataset.tasks.task(graph.key("refit"), _sum_chunks, run, in_run, self._spare, shared))
        return graph.compute(dataset.tasks.graph(tasks), [task.key for task in tasks])

    def _result(self, future: Any) -> Any:
        wait_for(future, self.monitor)
        return future.result()

    def _deal(self, graph: Graph) -> None:
        """Give each worker a post, unless those of the last pass are all in place."""
        while not (workers := sorted(self.client.nthreads())):
            self.monitor.check()
            if not is_connected(self.client):
                raise ConnectionError("the Dask scheduler was lost")
            time.sleep(_WAIT_SECONDS)
        if {*workers} == {*self._posts} and all(post.status == "finished" for post in self._posts.values()):
            return
        self.close()
        dataset, rows, self._keepers = self.dataset, self.workspace.rows, {}
        if not isinstance(dataset, DaskDataset):
            self._keepers = _shares(rows.early_blocks, workers) | _shares(rows.blocks, workers)
        read = rows.reader(dataset.chunk)
        for worker in workers:
            source: Dataset | dict[Block, Used] = dataset
            if isinstance(dataset, MemoryDataset | DaskDataset):
                source = {block: read(block) for block, keeper in self._keepers.items() if keeper == worker}
            post = _Post(self._name, copy.copy(self.workspace), source, None if self._posts else self.sample)
            self._posts[worker] = self._send(post, worker)
        self._spare = self._send(self.workspace, workers[0]) if isinstance(dataset, DaskDataset) else None
        for future in [graph.submit("refit", _open, post, self.device, worker=at) for at, post in self._posts.items()]:
            self._result(future)

    def _send(self, value: object, worker: str) -> Any:
        try:
            return self.client.scatter([Opaque(value)], workers=[worker], hash=False, timeout=1)[0]
        except (OSError, KeyError) as error:  # it has just gone
            raise CancelledError from error


def _shares(blocks: list[Block], workers: list[str]) -> dict[Block, str | None]:
    """Runs of blocks with about as many rows each."""
    middles = np.array([(block.start + block.stop) / 2 for block in blocks])
    return dict(zip(blocks, (workers[int(at)] for at in middles * len(workers) / blocks[-1].stop), strict=True))


# Dask places a chunk's task, beside the chunk, so the task finds its worker's workspace here.
_workspaces = weakref.WeakValueDictionary[tuple[str, str], Workspace]()


def _open(post: Opaque, device: Device) -> None:
    _workspaces[post.value.name, get_worker().address] = post.value.workspace
    post.value.backends[:] = [get_backend(device)]


def _sum_own(post: Opaque, blocks: Opaque, shared: Opaque) -> Done[_Sums]:
    _open(post, shared.value.device)  # again, in case Dask has spilled it
    workspace, source = post.value.workspace, post.value.source
    if isinstance(source, Dataset):
        return _sum(workspace, blocks.value, workspace.rows.reader(source.chunk), shared.value)
    at_hand = workspace.kept.union(source)
    return _sum(workspace, [block for block in blocks.value if block in at_hand], source.__getitem__, shared.value)


def _sum_chunks(read: Callable[[int], Chunk], blocks: list[Block], spare: Opaque, shared: Opaque) -> Done[_Sums]:
    """A worker that has joined during the pass has no workspace, and uses an empty copy of the `spare` one."""
    workspace = _workspaces.get((shared.value.name, get_worker().address)) or copy.copy(spare.value)
    return _sum(workspace, blocks, workspace.rows.reader(read), shared.value)


def _sum(workspace: Workspace, blocks: list[Block], read: Callable[[Block], Used], given: _Pass) -> Done[_Sums]:
    with given.link.task() as monitor, borrowed(given.device, releases=False) as backend:
        try:
            total = workspace.sum(backend, given.stage, given.point, blocks, read, checking(monitor, given.deadline))
        except OutOfTime:
            return Done(_Sums(is_late=True))
        kept, address = workspace.kept, get_worker().address
        return Done(_Sums(total, {block: address if block in kept else None for block in blocks}))


def _add(*parts: Done[_Sums]) -> Done[_Sums]:
    return Done(
        functools.reduce(operator.add, (part.value for part in parts), _Sums()),
        max((part.worked for part in parts), default=worked()),
    )


def _step(post: Opaque, shared: Opaque) -> Done[Descent | None]:
    device, link, step = shared.value
    with link.task() as monitor, borrowed(device, releases=False) as backend:
        try:
            return Done(post.value.workspace.step(backend, post.value.sample, step, checking(monitor, step.deadline)))
        except OutOfTime:
            return Done(None)
