"""A `Runner` on Dask. The mean rule is `sample` and `solve` for each batch of members, then a tree of `mean`."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client

from kmdr_service.backends import get_backend, has_gpu
from kmdr_service.backends.protocol import Backend, Device
from kmdr_service.cluster.crew import ClusterCrew
from kmdr_service.cluster.dask_compat import is_connected, scheduler_info
from kmdr_service.cluster.dask_data import DaskDataset
from kmdr_service.cluster.graph import Done, Graph, Opaque, Outcome, borrowed
from kmdr_service.cluster.link import Link, linked, wait_for
from kmdr_service.cluster.peers import Peers
from kmdr_service.cluster.sharded import ShardedBackend, sharding_pays
from kmdr_service.cluster.worker_memory import check_fits_a_worker, describe_memory
from kmdr_service.data.dataset import Dataset, MemoryDataset
from kmdr_service.runtime.clock import current_clock, worked
from kmdr_service.training.diagnostics.validation_rows import ValidationRows
from kmdr_service.training.footprint import drawn_rows, rows_bytes
from kmdr_service.training.mean_rule.members import solve_members
from kmdr_service.training.mean_rule.partial_sums import PartialSums, merge
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Plan
from kmdr_service.training.refit.limits import check_refit
from kmdr_service.training.refit.sample import Sample
from kmdr_service.training.refit.workspace import Crew, Workspace
from kmdr_service.training.runner import MEAN_FAN_IN, Argument, Result, Runner, Shardable
from kmdr_service.training.tasks import Share, SolverSetup, draw_rows

_ATTEMPTS = 3
_ASKING_SECONDS = 5


class ClusterRunner(Runner):
    def __init__(
        self, client: Client, device: Device = "auto", shard: bool | None = None, own_device: Device | None = None
    ) -> None:
        """`shard` says whether one refinement is spread over the workers; None leaves that to `sharding_pays`.

        `own_device` is for the little that this process computes; by default it is the workers' kind, if it has one.
        """
        self._client: Any = client
        self._device, self._shard = device, shard
        self._workers = 0  # as last counted
        self.own_device = own_device or ("auto" if device == "cuda" and not has_gpu() else device)

    def workers(self) -> int:
        self._workers = max(len(self._client.nthreads()), 1)
        return self._workers

    def device_bytes(self) -> int:
        def run(graph: Graph) -> Done[int]:
            wait_for(future := graph.submit("check", _device_bytes, self._device, graph.link), Monitor())
            return Done(future.result(), graph.link.ticket.worked)

        return self._attempt(run, Monitor(), 0)

    def check_memory(self, dataset: Dataset, plan: Plan) -> None:
        def workers() -> list[dict[str, Any]]:
            found = scheduler_info(self._client, _ASKING_SECONDS)["workers"].values()
            return [describe_memory(worker) for worker in found]

        with contextlib.suppress(TimeoutError):  # each task checks for itself too
            check_fits_a_worker(dataset, plan, workers)
        check_refit(dataset, plan, self.device_bytes)

    def sum_members(
        self,
        dataset: Dataset,
        tasks: Sequence[list[Share]],
        setup: SolverSetup,
        validation: ValidationRows | None,
        monitor: Monitor,
        on_done: Callable[[Callable[[], PartialSums]], None],
    ) -> PartialSums:
        def run(graph: Graph) -> Done[PartialSums]:
            source = None if isinstance(dataset, DaskDataset) else graph.reach(dataset)
            shared = Opaque((self._device, setup, validation, graph.link))
            # Drawn rows are large, so only a few tasks may draw ahead of the solves, unless the user made them small.
            ahead = 256 if tasks[0][0].problem.params.subsamples_per_task and source else 2 * self.workers()
            level, running = [], deque[tuple[Any, Any]]()

            def finish_one() -> None:
                sample, solved = running.popleft()
                wait_for(solved, monitor)
                sample.release()
                on_done(lambda: solved.result().value)

            for shares in tasks:
                if len(running) >= ahead:
                    finish_one()
                if source is None:  # its chunks are reached through graphs of their own
                    sample = graph.place(draw_rows(dataset, shares))
                else:
                    sample = graph.submit("sample", _sample, source, Opaque((shares, graph.link)))
                level.append(graph.submit("solve", _solve, sample, shared))
                running.append((sample, level[-1]))
            while len(level) > MEAN_FAN_IN:
                level = [
                    graph.submit("mean", _mean, graph.link, *level[i : i + MEAN_FAN_IN])
                    for i in range(0, len(level), MEAN_FAN_IN)
                ]
            root = graph.submit("mean", _mean, graph.link, *level)
            while running:
                finish_one()
            wait_for(root, monitor)
            result: Done[PartialSums] = root.result()
            return result

        problem = tasks[0][0].problem
        rows = drawn_rows(dataset, sum(len(share.members) for share in tasks[0]), sum(problem.counts))
        return self._attempt(run, monitor, rows_bytes(dataset, rows + (len(validation.rows) if validation else 0)))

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
        whole = MemoryDataset(dataset.load(), dataset.columns) if isinstance(dataset, DaskDataset) else dataset

        def run(graph: Graph) -> Done[list[Result]]:
            peers = list(self._client.nthreads()) if shardable and self._shard is not False else []
            source, shared = graph.reach(whole), Opaque((self._device, graph.link, peers, shardable, self._shard))
            futures = [graph.submit(name, _work, work, source, Opaque(it), shared) for it in arguments]
            for count, future in enumerate(futures, 1):
                wait_for(future, monitor)
                on_done(count)
            results = self._client.gather(futures)
            return Done([it.value for it in results], max((it.worked for it in results), default=worked()))

        return self._attempt(run, monitor, rows_bytes(whole, whole.n_rows))

    @contextlib.contextmanager
    def crew(self, dataset: Dataset, workspace: Workspace, sample: Sample, monitor: Monitor) -> Iterator[Crew]:
        attempt = functools.partial(self._attempt, monitor=monitor, n_bytes=workspace.task_bytes)
        crew = ClusterCrew(self._client, self._device, attempt, dataset, workspace, sample, monitor)
        with contextlib.closing(crew):
            yield crew

    def _attempt(self, run: Callable[[Graph], Done[Outcome]], monitor: Monitor, n_bytes: int) -> Outcome:
        """Dask reruns the tasks of a dead worker, but cancels them if it held data that was sent from here."""
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(CancelledError), self._graph(monitor, n_bytes) as graph:
                done = run(graph)
                current_clock().set(done.worked)  # the rest of the time was spent waiting
                return done.value
            if not is_connected(self._client):
                raise ConnectionError("the Dask scheduler was lost")
        raise RuntimeError(f"the workers that held the training data were lost {_ATTEMPTS} times")

    @contextlib.contextmanager
    def _graph(self, monitor: Monitor, n_bytes: int) -> Iterator[Graph]:
        with linked(self._client, monitor, n_bytes) as link:
            graph = Graph(self._client, link, self._workers or self.workers())
            try:
                yield graph
            finally:
                graph.release()


def _device_bytes(device: Device, link: Link) -> int:
    with link.task():
        return get_backend(device).free_bytes()


def _sample(dataset: Opaque, shared: Opaque) -> Opaque:
    shares, link = shared.value
    with link.task():
        return Opaque(draw_rows(dataset.value, shares))


def _mean(link: Link, *parts: Done[PartialSums]) -> Done[PartialSums]:
    with link.task():
        return Done(merge(*(part.value for part in parts)), max(worked(), *(part.worked for part in parts)))


def _solve(drawn: Opaque, shared: Opaque) -> Done[PartialSums]:
    device, setup, validation, link = shared.value
    with link.task() as monitor, borrowed(device) as backend:
        return Done(solve_members(backend, drawn.value, setup, validation, monitor))


def _work(work: Callable[..., Result], dataset: Opaque, argument: Opaque, shared: Opaque) -> Done[Result]:
    device, link, peers, shardable, must_shard = shared.value
    with link.task() as monitor, borrowed(device) as backend:
        if peers and (must_shard or sharding_pays(backend, *shardable, len(peers))):  # type: ignore[call-arg]
            with contextlib.closing(ShardedBackend(backend, Peers(peers, monitor, backend.device))) as sharded:
                return Done(work(sharded, dataset.value, argument.value, monitor))
        return Done(work(backend, dataset.value, argument.value, monitor))
