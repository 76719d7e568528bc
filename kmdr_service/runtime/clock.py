"""The clock that `max_time` is measured on. It stands still while a job waits for a worker."""

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar


class WorkClock:
    """The seconds that the job `name` has worked."""

    def __init__(self, name: str | None = None, seconds: float = 0.0) -> None:
        self.name = name
        self.set(seconds)

    def set(self, seconds: float, running: bool = True) -> None:
        self._state = seconds, time.monotonic() if running else None  # one value, for readers on other threads

    def read(self) -> float:
        seconds, since = self._state
        return seconds if since is None else seconds + time.monotonic() - since


_current = ContextVar("clock", default=WorkClock())  # noqa: B039 - shared by all work outside a job


def current_clock() -> WorkClock:
    return _current.get()


def worked() -> float:
    """The reading that deadlines are compared with."""
    return _current.get().read()


@contextlib.contextmanager
def on_clock(clock: WorkClock | None = None) -> Iterator[None]:
    """Work on this clock, or else on a new one under the present name."""
    token = _current.set(clock or WorkClock(current_clock().name))
    try:
        yield
    finally:
        _current.reset(token)
