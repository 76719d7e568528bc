"""What every graph of training is made of: its futures, their arguments and results, and a task's backend."""

import contextlib
import dataclasses
import itertools
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from dask.sizeof import sizeof
from distributed import get_worker

from kmdr_service.backends import get_backend
from kmdr_service.backends.protocol import Backend, Device
from kmdr_service.cluster.link import Link
from kmdr_service.cluster.turns import turns_on
from kmdr_service.data.dataset import Dataset, MemoryDataset
from kmdr_service.runtime.clock import worked
from kmdr_service.runtime.memory import KEPT_DEVICE_MEMORY
from kmdr_service.training.tasks import TaskRows

Outcome = TypeVar("Outcome")


@dataclasses.dataclass(frozen=True)
class Opaque:
    """Keeps Dask from searching an argument for futures, which is slow and takes tuples for tasks."""

    value: Any


@dataclasses.dataclass(frozen=True)
class Done(Generic[Outcome]):
    """A task's result, and its job's clock when it ended."""

    value: Outcome
    worked: float = dataclasses.field(default_factory=worked)


@sizeof.register(Opaque)  # type: ignore[untyped-decorator]
def _size(packed: Opaque) -> int:
    """So that the scheduler leaves a solve beside its sample."""
    return int(packed.value.rows.X.nbytes) if isinstance(packed.value, TaskRows) else 1000


class Graph:
    """The futures of one run. Dropping them is what cancels their tasks."""

    def __init__(self, client: Any, link: Link, workers: int) -> None:
        self.client, self.link, self._workers = client, link, workers
        self._futures: list[Any] = []
        self._numbers = itertools.count()

    def key(self, name: str) -> tuple[Any, ...]:
        return self.link.key(name, next(self._numbers), self._workers)

    def submit(self, name: str, function: Callable[..., Any], *arguments: Any, worker: str | None = None) -> Any:
        """On `worker` for as long as that is there."""
        where = {"workers": [worker], "allow_other_workers": True} if worker else {}
        self._futures.append(self.client.submit(function, *arguments, key=self.key(name), **where))
        return self._futures[-1]

    def compute(self, tasks: dict[Any, Any], keys: list[Any]) -> list[Any]:
        """Futures for these of a Dask graph's tasks. Their keys are from `key`."""
        self._futures += (futures := self.client.get(tasks, keys, sync=False))
        return list(futures)

    def place(self, value: Any) -> Any:
        self._futures += self.client.scatter([Opaque(value)], hash=False)
        return self._futures[-1]

    def reach(self, dataset: Dataset) -> Any:
        """A stored data set is opened by each task, so that Dask can rebuild whatever a dead worker held."""
        return self.place(dataset) if isinstance(dataset, MemoryDataset) else Opaque(dataset)

    def release(self) -> None:
        for future in self._futures:
            future.release()


@contextlib.contextmanager
def borrowed(device: Device, releases: bool = True) -> Iterator[Backend]:
    """A large job must not leave its memory in this worker's pool. If it has more tasks, a later one `releases` it."""
    backend = get_backend(device)
    if backend.device == "cuda":
        turns_on(get_worker()).device_bytes = backend.free_bytes
    try:
        yield backend
    except Exception as error:
        # Dask keeps the error in a cycle. Its frames would hold the rows, and keep a worker near its limit paused.
        traceback.clear_frames(error.__traceback__)
        raise
    finally:
        if releases:
            backend.release_memory(beyond=KEPT_DEVICE_MEMORY)
