"""Carries a monitor across the cluster: progress from tasks to the caller, and cancellation back."""

import contextlib
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import distributed

from kmdr_service.training.monitor import Monitor
from kmdr_service.training.report import Progress

_TOPIC = "kmdr-progress"
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Link:
    """The part that travels with each task."""

    checkpoints: Path | None
    wants_progress: bool
    job: str = field(default_factory=lambda: uuid.uuid4().hex)

    def monitor(self) -> Monitor:
        """For the task that is running in this thread."""
        worker: Any = distributed.get_worker()
        task = worker.state.tasks[worker.get_current_task()]

        def tell(event: Progress) -> None:
            worker.log_event(_TOPIC, {"job": self.job, "event": event})

        # Dask lets a task run on when nobody wants its result any more, which is also so when its client has died.
        # But the worker knows, so the task can ask without a round trip.
        def is_unwanted() -> bool:
            return task.state not in ("executing", "long-running") or worker.status.name.startswith("clos")

        return Monitor(tell if self.wants_progress else None, is_unwanted, self.checkpoints)


_listeners: dict[str, Monitor] = {}


def _deliver(stamped: tuple[float, dict[str, Any]]) -> None:
    monitor = _listeners.get(stamped[1]["job"])
    if monitor and monitor.on_progress:
        event = stamped[1]["event"]
        # Dask's messages turn lists into tuples.
        monitor.on_progress(event | {"refinement": list(event["refinement"])} if "refinement" in event else event)


@contextlib.contextmanager
def linked(client: Any, monitor: Monitor) -> Iterator[Link]:
    link = Link(monitor.checkpoints, monitor.on_progress is not None)
    if link.wants_progress and not getattr(client, "kmdr_listens", False):
        client.subscribe_topic(_TOPIC, _deliver)
        client.kmdr_listens = True
    _listeners[link.job] = monitor
    try:
        yield link
    finally:
        del _listeners[link.job]


def wait_for(future: Any, monitor: Monitor) -> None:
    """Until the future has ended well. Raises its error, or Cancelled, or ConnectionError if the scheduler has gone."""
    while not future.done():
        monitor.check()
        if future.client.status != "running":
            raise ConnectionError("the Dask scheduler was lost")
        began = time.monotonic()
        with contextlib.suppress(TimeoutError, CancelledError):
            future.exception(timeout=_POLL_SECONDS)
            continue
        time.sleep(max(0.0, 0.01 - (time.monotonic() - began)))
    if future.status != "finished":
        future.result()
