"""Several solves at once on one GPU. A block of SMO keeps one processor busy, and would leave the others idle.

The threads take turns, and hand over only to wait for the GPU. Left to the GIL they would hand over at every launch,
which costs several times the launch.
"""

import contextvars
import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy

from kmdr_service.runtime.threads import check_siblings, failing_together

MOST_STREAMS = 16

_turn = contextvars.ContextVar[Any]("turn", default=None)  # the lock that this thread holds


@functools.cache
def _streams(gpu: int) -> list[Any]:
    """Kept, since CuPy's pool keeps memory for each. They wait for the default stream, which has loaded the rows."""
    return [cupy.cuda.Stream() for _ in range(MOST_STREAMS)]


def wait_for_stream() -> None:
    stream, turn = cupy.cuda.get_current_stream(), _turn.get()
    if turn and not stream.done:
        turn.release()
        try:
            stream.synchronize()
        finally:
            turn.acquire()


def on_streams(work: Callable[[int], None], count: int, most: int) -> None:
    """Call `work(i)` for each i below `count`, on up to `most` threads with a stream each."""
    gpu, waiting, turn = cupy.cuda.runtime.getDevice(), iter(range(count)), threading.Lock()
    streams = _streams(gpu)[: min(count, most)]
    if len(streams) < 2 or _turn.get():
        for number in waiting:
            work(number)
        return

    def drain(stream: Any) -> None:
        _turn.set(turn)
        with failing_together(), turn, cupy.cuda.Device(gpu), stream:
            for number in waiting:
                check_siblings()
                work(number)

    cupy.cuda.get_current_stream().synchronize()
    with ThreadPoolExecutor(len(streams), thread_name_prefix="kmdr-stream") as pool, failing_together():
        for thread in [pool.submit(contextvars.copy_context().run, drain, stream) for stream in streams]:
            thread.result()
