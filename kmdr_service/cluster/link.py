"""Carries a monitor across the cluster: progress from tasks to the caller, and cancellation back."""

import contextlib
import time
import uuid
import weakref
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import distributed

from kmdr_service.cluster import dask_compat
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.report import Progress

_TOPIC = "kmdr-progress"
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Link:
    """Sent with each task of a run, which makes its own monitor from it."""

    checkpoints: Path | None
    wants_progress: bool
    job: str = field(default_factory=lambda: uuid.uuid4().hex)

    def monitor(self) -> Monitor:
        """For the task in this thread. It is cancelled once nobody wants its result, as when its client has died."""
        worker = distributed.get_worker()

        def send(event: Progress) -> None:
            worker.log_event(_TOPIC, {"job": self.job, "event": event})

        return Monitor(send if self.wants_progress else None, dask_compat.cancellation_check(worker), self.checkpoints)


_listeners: dict[str, Monitor] = {}
_subscribed = weakref.WeakSet[Any]()


def _deliver(stamped: tuple[float, dict[str, Any]]) -> None:
    monitor = _listeners.get(stamped[1]["job"])
    if monitor and monitor.on_progress:
        event = stamped[1]["event"]
        # Dask's messages turn lists into tuples.
        monitor.on_progress(event | {"refinement": list(event["refinement"])} if "refinement" in event else event)


@contextlib.contextmanager
def linked(client: Any, monitor: Monitor) -> Iterator[Link]:
    """A link whose tasks report their progress to `monitor`, until the block ends."""
    link = Link(monitor.checkpoints, monitor.on_progress is not None)
    if link.wants_progress and client not in _subscribed:
        client.subscribe_topic(_TOPIC, _deliver)
        _subscribed.add(client)
    _listeners[link.job] = monitor
    try:
        yield link
    finally:
        del _listeners[link.job]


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
