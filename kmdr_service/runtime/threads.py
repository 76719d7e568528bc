"""The process's one pool of CPU threads. Its work is compiled code that has released the GIL."""

import contextlib
import contextvars
import functools
import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

from kmdr_service.errors import InvalidInput

_WORTH_A_THREAD = 200_000  # simple operations; waking a thread takes about as long


@functools.cache
def thread_count() -> int:
    setting = os.environ.get("KMDR_THREADS")
    if not setting:
        return len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise InvalidInput(f"KMDR_THREADS must be a whole number above 0, not {setting!r}")
    return int(setting)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count(), thread_name_prefix="kmdr")


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a forked child has none of the threads


def spread(work: Callable[[int, int], object], items: int, item_cost: float) -> None:
    """Call `work(start, stop)` on ranges that cover `items`, on as many threads as their cost is worth."""
    # Threads are woken one after the other, so the best number grows with the root of the work.
    threads = min(thread_count(), items, round(math.sqrt(items * item_cost / _WORTH_A_THREAD)))
    if threads <= 1:
        work(0, items)
        return
    pieces = min(items, 4 * threads)
    waiting = iter(range(pieces))

    def drain() -> None:
        with failing_together():
            for piece in waiting:
                check_siblings()
                work(items * piece // pieces, items * (piece + 1) // pieces)

    with failing_together():
        # Each with the job's clock.
        helpers = [_pool().submit(contextvars.copy_context().run, drain) for _ in range(threads - 1)]
        try:
            drain()
        finally:
            # A helper that has not started is behind another caller's work; waiting for it would gain nothing.
            for helper in helpers:
                if not helper.cancel():
                    helper.result()


_failures = contextvars.ContextVar[list[BaseException] | None]("failures", default=None)


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """After an error or Ctrl-C in here, `check_siblings` raises it in every thread that was given this context."""
    failures = [] if (outer := _failures.get()) is None else outer
    token = _failures.set(failures)
    try:
        yield
    except BaseException as error:
        failures.append(error)
        raise
    finally:
        _failures.reset(token)


def check_siblings() -> None:
    if failures := _failures.get():
        raise failures[0]


_blas_controller = functools.cache(ThreadpoolController)
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []  # the one limit, once for each caller that needs it


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread for as long as any caller needs that; the setting belongs to the whole process."""
    with _blas_lock:
        limit = _blas_limits[0] if _blas_limits else _blas_controller().limit(limits=1, user_api="blas")
        _blas_limits.append(limit)
        _disown_blas()
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop()
            if not _blas_limits:
                limit.restore_original_limits()
                _disown_blas()


def _disown_blas() -> None:
    """From 3.8, threadpoolctl heeds only the thread that last set a limit, until that thread leaves a `with` block."""
    with _blas_controller().limit():
        pass
