"""The KMDR graph on Dask: `sample` and `solve` for each batch of members, then a tree of `mean`."""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from dask.sizeof import sizeof
from distributed import Client

from kmdr_service.backends import get_backend, has_gpu
from kmdr_service.backends.protocol import Backend, Device
from kmdr_service.cluster.dask_data import DaskDataset
from kmdr_service.cluster.link import Link, linked, wait_for
from kmdr_service.cluster.peers import Peers
from kmdr_service.cluster.sharded import ShardedBackend, sharding_pays
from kmdr_service.data.dataset import Dataset, MemoryDataset
from kmdr_service.runtime.memory import KEPT_DEVICE_MEMORY
from kmdr_service.training.mean_rule.members import Piece, Sample, Setting, draw_sample, solve_sample
from kmdr_service.training.mean_rule.partial_sums import PartialSums, merge
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.runner import MEAN_FAN_IN, Job, Result

Outcome = TypeVar("Outcome")
_ATTEMPTS = 3


@dataclasses.dataclass(frozen=True)
class _Opaque:
    """Keeps Dask from searching an argument for futures, which is slow and takes tuples for tasks."""

    value: Any


@sizeof.register(_Opaque)  # type: ignore[untyped-decorator]
def _size(packed: _Opaque) -> int:
    """So that the scheduler leaves a solve beside its sample."""
    return int(packed.value.rows.X.nbytes) if isinstance(packed.value, Sample) else 1000


@dataclasses.dataclass(frozen=True)
class _Order:
    """What a solve is told beside its sample."""

    device: Device
    setting: Setting
    link: Link
    peers: list[str]  # the workers that it may shard its rows over
    must_shard: bool


class _Graph:
    """The futures of one run. Dropping them is what cancels their tasks."""

    def __init__(self, client: Any, link: Link) -> None:
        self.client, self.link = client, link
        self._futures: list[Any] = []

    def submit(self, name: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        # The first part names the task on the dashboard. The scheduler keeps a record for each such name for good.
        key = (name, self.link.job, len(self._futures))
        self._futures.append(self.client.submit(function, *arguments, key=key, **options))
        return self._futures[-1]

    def place(self, value: Any) -> Any:
        self._futures += self.client.scatter([_Opaque(value)], hash=False)
        return self._futures[-1]

    def reach(self, dataset: Dataset) -> Any:
        """A stored data set is opened by each task, so that Dask can rebuild whatever a dead worker held."""
        return self.place(dataset) if isinstance(dataset, MemoryDataset) else _Opaque(dataset)

    def release(self) -> None:
        for future in self._futures:
            future.release()


class ClusterRunner:
    def __init__(self, client: Client, device: Device = "auto", shard: bool | None = None) -> None:
        """`shard` says whether one refinement is spread over the workers; None leaves that to `sharding_pays`."""
        self._client: Any = client
        self._device, self._shard = device, shard
        self.own_device: Device = "auto" if device == "cuda" and not has_gpu() else device

    def workers(self) -> int:
        return max(len(self._client.nthreads()), 1)

    def tally(
        self,
        dataset: Dataset,
        tasks: Sequence[list[Piece]],
        setting: Setting,
        monitor: Monitor,
        on_done: Callable[[Callable[[], PartialSums]], None],
    ) -> PartialSums:
        def run(graph: _Graph) -> PartialSums:
            source = None if isinstance(dataset, DaskDataset) else graph.reach(dataset)
            addresses = list(self._client.nthreads())
            name = "refine" if tasks[0][0].problem.params.refine else "solve"
            sharing = addresses if name == "refine" and len(tasks) == 1 and self._shard is not False else []
            order = _Opaque(_Order(self._device, setting, graph.link, sharing, bool(sharing and self._shard)))
            # Samples are large, so only a few are let ahead of the solves, unless the user has asked for small ones.
            ahead = 256 if tasks[0][0].problem.params.subsamples_per_task and source else 2 * max(len(addresses), 1)
            level, running = [], deque[tuple[Any, Any]]()

            def finish_one() -> None:
                sample, solved = running.popleft()
                wait_for(solved, monitor)
                sample.release()
                on_done(solved.result)

            for pieces in tasks:
                if len(running) >= ahead:
                    finish_one()
                if source is None:  # its chunks are reached through graphs of their own
                    sample = graph.place(draw_sample(dataset, pieces))
                else:
                    sample = graph.submit("sample", _sample, source, _Opaque(pieces))
                level.append(graph.submit(name, _solve, sample, order))
                running.append((sample, level[-1]))
            while len(level) > MEAN_FAN_IN:
                level = [
                    graph.submit("mean", merge, *level[i : i + MEAN_FAN_IN]) for i in range(0, len(level), MEAN_FAN_IN)
                ]
            root = graph.submit("mean", merge, *level)
            while running:
                finish_one()
            wait_for(root, monitor)
            result: PartialSums = root.result()
            return result

        return self._attempt(run, monitor)

    def map(
        self,
        name: str,
        work: Callable[[Backend, Dataset, Job, Monitor], Result],
        dataset: Dataset,
        jobs: Sequence[Job],
        monitor: Monitor,
        on_done: Callable[[int], None],
    ) -> list[Result]:
        whole = MemoryDataset(dataset.load(), dataset.columns) if isinstance(dataset, DaskDataset) else dataset

        def run(graph: _Graph) -> list[Result]:
            source, link = graph.reach(whole), _Opaque(graph.link)
            futures = [graph.submit(name, _work, work, self._device, source, _Opaque(job), link) for job in jobs]
            for count, future in enumerate(futures, 1):
                wait_for(future, monitor)
                on_done(count)
            return list(self._client.gather(futures))

        return self._attempt(run, monitor)

    def _attempt(self, run: Callable[[_Graph], Outcome], monitor: Monitor) -> Outcome:
        """Dask reruns the tasks of a dead worker, but cancels them if it held data that was sent from here."""
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(CancelledError), self._graph(monitor) as graph:
                return run(graph)
            if self._client.status != "running":
                raise ConnectionError("the Dask scheduler was lost")
        raise RuntimeError(f"the workers that held the training data were lost {_ATTEMPTS} times")

    @contextlib.contextmanager
    def _graph(self, monitor: Monitor) -> Iterator[_Graph]:
        with linked(self._client, monitor) as link:
            graph = _Graph(self._client, link)
            try:
                yield graph
            finally:
                graph.release()


def _sample(dataset: _Opaque, pieces: _Opaque) -> _Opaque:
    return _Opaque(draw_sample(dataset.value, pieces.value))


@contextlib.contextmanager
def _borrowed(device: Device) -> Iterator[Backend]:
    """A large job must not leave its memory in this worker's pool."""
    backend = get_backend(device)
    try:
        yield backend
    finally:
        backend.release_memory(beyond=KEPT_DEVICE_MEMORY)


def _solve(sample: _Opaque, packed: _Opaque) -> PartialSums:
    drawn: Sample = sample.value
    order: _Order = packed.value
    monitor, variables = order.link.monitor(), max(piece.problem.variables for piece in drawn.pieces)
    with _borrowed(order.device) as backend:
        if order.must_shard or sharding_pays(
            backend, drawn.rows.X, order.setting.transform, variables, len(order.peers)
        ):
            with contextlib.closing(ShardedBackend(backend, Peers(order.peers, monitor))) as sharded:
                return solve_sample(sharded, drawn, order.setting, monitor)
        return solve_sample(backend, drawn, order.setting, monitor)


def _work(work: Callable[..., Result], device: Device, dataset: _Opaque, job: _Opaque, link: _Opaque) -> Result:
    with _borrowed(device) as backend:
        return work(backend, dataset.value, job.value, link.value.monitor())
