"""Jobs take turns on a worker, so that a short one need not wait for the end of a long one's task.

Once a job has kept a worker busy for a moment, the next task of another job is started beside it. Of the started
tasks, only as many work as the worker has threads. The others stand still, with their clocks, wherever they next look
for a cancellation. They keep their state, so no result changes.
"""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from kmdr_service.cluster import dask_compat
from kmdr_service.runtime.clock import WorkClock, on_clock
from kmdr_service.runtime.memory import SURELY_FITS, available_bytes

SHORT_SECONDS = 5.0  # a job that has worked for less goes first
TURN_SECONDS = 1.0  # of each longer one
_UNDISTURBED_SECONDS = 0.25  # quicker graphs just follow one another
_LOOK_SECONDS = 0.05
_QUICK_LOOK_SECONDS = 0.003  # just after a task has ended, since its job may have many more as short
_MOST_GUESTS = 3  # tasks that are started beyond a worker's threads
_KEPT_CLOCKS = 256


class Ticket(NamedTuple):
    """What a worker knows of the graph that a task belongs to."""

    graph: str
    job: str | None
    worked: float  # the job's clock when the graph was submitted
    n_bytes: int  # that one task may take

    def key(self, name: str, number: int) -> tuple[Any, ...]:
        """All that a worker can see of a task that has not started."""
        return name, self.graph, number, self.n_bytes


@dataclass(eq=False)
class _Share:
    """A graph on this worker."""

    ticket: Ticket
    clock: WorkClock
    tasks: int = 0  # that have started and not ended
    is_paused: bool = False


class Turns:
    def __init__(self, worker: Any) -> None:
        self._worker = weakref.proxy(worker)
        self._threads = dask_compat.thread_slots(worker)
        self._changed = threading.Condition()
        self._shares: dict[str, _Share] = {}
        self._line: list[_Share] = []  # those with started tasks; the first ones work
        self._turn_began, self._last_left, self._is_looking = 0.0, 0.0, False
        self.device_bytes: Callable[[], int] | None = None  # how much is free, once a task has used a GPU
        dask_compat.follow_in_heartbeat(worker, "jobs", self._jobs)

    @contextlib.contextmanager
    def task(self, ticket: Ticket, is_cancelled: Callable[[], bool]) -> Iterator[Callable[[], bool]]:
        """Runs a task on its job's clock. Yields `is_cancelled`, made to wait for the job's turn before it answers."""
        share = self._enter(ticket)

        def wait_for_turn() -> bool:
            if len(self._line) > self._threads or share.is_paused:
                self._wait(share, is_cancelled)
            return is_cancelled()

        try:
            with on_clock(share.clock):
                wait_for_turn()
                yield wait_for_turn
        finally:
            self._leave(share)

    def _jobs(self) -> list[str]:
        return [share.ticket.job for share in list(self._line) if share.ticket.job]

    def _remember(self, share: _Share) -> None:
        self._shares.pop(share.ticket.graph, None)
        self._shares[share.ticket.graph] = share
        if len(self._shares) > _KEPT_CLOCKS:
            del self._shares[next(iter(self._shares))]

    def _enter(self, ticket: Ticket) -> _Share:
        with self._changed:
            share = self._shares.get(ticket.graph) or _Share(ticket, WorkClock(ticket.job, ticket.worked))
            self._remember(share)
            if not share.tasks:
                _set_paused(share, False)
                if not self._line or share.clock.read() < SHORT_SECONDS:
                    self._line.insert(0, share)
                    self._turn_began = time.monotonic()
                else:
                    self._line.append(share)
            share.tasks += 1
            if not self._is_looking:
                self._is_looking = True
                dask_compat.call_later(self._worker, _LOOK_SECONDS, self._look)
        return share

    def _leave(self, share: _Share) -> None:
        with self._changed:
            share.tasks -= 1
            self._remember(share)  # or the graphs that passed during a long task would push its clock out
            if len(self._line) > self._threads:
                self._last_left = time.monotonic()
            if not share.tasks:
                _set_paused(share, True)
                if self._line[0] is share:
                    self._turn_began = time.monotonic()
                self._line.remove(share)
                self._changed.notify_all()

    def _wait(self, share: _Share, is_cancelled: Callable[[], bool]) -> None:
        with self._changed:
            is_over = time.monotonic() - self._turn_began > TURN_SECONDS and share.clock.read() >= SHORT_SECONDS
            if self._line[0] is share and is_over:
                self._line.append(self._line.pop(0))
                self._turn_began = time.monotonic()
                self._changed.notify_all()
            while share not in self._line[: self._threads] and not is_cancelled():
                _set_paused(share, True)
                self._changed.wait(2 * _LOOK_SECONDS)
            _set_paused(share, False)

    def _look(self) -> None:
        """On the worker's event loop, while tasks run: start a waiting task of another job, if there is room."""
        with self._changed:
            line = list(self._line)
            self._is_looking = bool(line)
        if not line:
            return
        is_brisk = time.monotonic() - self._last_left < 4 * _LOOK_SECONDS
        dask_compat.call_later(self._worker, _QUICK_LOOK_SECONDS if is_brisk else _LOOK_SECONDS, self._look)
        started, waiting = dask_compat.task_keys(self._worker)
        is_busy = any(share.clock.read() - share.ticket.worked > _UNDISTURBED_SECONDS for share in line)
        if not is_busy or not self._threads <= len(started) < self._threads + _MOST_GUESTS:
            return
        seen = {key[1] for key in started if _is_ours(key)}
        for key in filter(_is_ours, waiting):
            if key[1] not in seen and self._has_room(key[-1]):
                return dask_compat.start_now(self._worker, key)
            seen.add(key[1])

    def _has_room(self, n_bytes: int) -> bool:
        """Twice over, because the paused tasks may not have reached their own peak."""
        if n_bytes <= SURELY_FITS:
            return True
        return 2 * n_bytes <= available_bytes() and (not self.device_bytes or 2 * n_bytes <= self.device_bytes())


def _set_paused(share: _Share, is_paused: bool) -> None:
    share.is_paused = is_paused
    share.clock.set(share.clock.read(), running=not is_paused)


def _is_ours(key: Any) -> bool:
    """A user's own tasks may share the cluster. They take no turns."""
    return isinstance(key, tuple) and len(key) > 3 and str(key[1]).startswith("kmdr")


_turns = weakref.WeakKeyDictionary[Any, Turns]()
_turns_lock = threading.Lock()


def turns_on(worker: Any) -> Turns:
    with _turns_lock:
        if worker not in _turns:
            _turns[worker] = Turns(worker)
        return _turns[worker]
