"""Carries a monitor across the cluster: progress from tasks to the caller, and cancellation back."""

import contextlib
import time
import uuid
import weakref
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import distributed

from kmdr_service.cluster import dask_compat
from kmdr_service.cluster.turns import Ticket, turns_on
from kmdr_service.runtime.clock import current_clock
from kmdr_service.runtime.memory import set_worker_limit
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.report import Progress

_TOPIC = "kmdr-progress"
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Link:
    """Sent with each task of a run, which makes its own monitor from it."""

    checkpoints: Path | None
    wants_progress: bool
    ticket: Ticket

    def key(self, name: str, number: int, workers: int) -> tuple[Any, ...]:
        """For this graph's task `number`. `name` is shown on the dashboard, and the scheduler keeps it for good."""
        # Only a task that is on a worker can take a turn. But a job alone on several gains by the scheduler's queue.
        if len(_listeners) > 1 or (workers == 1 and number > 2):
            name = dask_compat.never_held_back(name)
        return self.ticket.key(name, number)

    @contextlib.contextmanager
    def task(self) -> Iterator[Monitor]:
        """Runs this thread's task in its turn. It is cancelled once nobody wants its result."""
        worker = distributed.get_worker()
        set_worker_limit(dask_compat.memory_limit(worker) if worker.nanny else None)  # only a nanny enforces it

        def send(event: Progress) -> None:
            worker.log_event(_TOPIC, {"job": self.ticket.graph, "event": event})

        with turns_on(worker).task(self.ticket, dask_compat.cancellation_check(worker)) as is_cancelled:
            yield Monitor(send if self.wants_progress else None, is_cancelled, self.checkpoints)


_listeners: dict[str, Monitor] = {}
_subscribed = weakref.WeakSet[Any]()


def _deliver(stamped: tuple[float, dict[str, Any]]) -> None:
    monitor = _listeners.get(stamped[1]["job"])
    if monitor and monitor.on_progress:
        event = stamped[1]["event"]
        # Dask's messages turn lists into tuples.
        monitor.on_progress(event | {"refinement": list(event["refinement"])} if "refinement" in event else event)


@contextlib.contextmanager
def linked(client: Any, monitor: Monitor, n_bytes: int = 0) -> Iterator[Link]:
    """A link whose tasks report their progress to `monitor`, until the block ends. Each may take `n_bytes`."""
    clock = current_clock()
    ticket = Ticket(f"kmdr{uuid.uuid4().hex}", clock.name, clock.read(), n_bytes)
    link = Link(monitor.checkpoints, monitor.on_progress is not None, ticket)
    if link.wants_progress and client not in _subscribed:
        client.subscribe_topic(_TOPIC, _deliver)
        _subscribed.add(client)
    _listeners[ticket.graph] = monitor
    try:
        yield link
    finally:
        del _listeners[ticket.graph]


def wait_for(future: Any, monitor: Monitor) -> None:
    """Wait for the future to succeed. Raises its error, Cancelled, or ConnectionError if the scheduler has gone."""
    while not future.done():
        monitor.check()
        if not dask_compat.is_connected(future.client):
            raise ConnectionError("the Dask scheduler was lost")
        began = time.monotonic()
        with contextlib.suppress(TimeoutError, CancelledError):
            future.exception(timeout=_POLL_SECONDS)
            continue
        time.sleep(max(0.0, 0.01 - (time.monotonic() - began)))  # a wait that fails at once must not spin
    if future.status != "finished":
        future.result()
