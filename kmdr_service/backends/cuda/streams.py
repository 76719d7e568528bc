"""Several solves at once on one GPU. A block of SMO keeps one processor busy, and would leave the others idle."""

import contextvars
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy

from kmdr_service.backends.cuda.launch import cached_by_device, current_device

MOST_STREAMS = 8


@cached_by_device()
def _streams() -> list[Any]:
    """Kept, since CuPy's pool keeps memory for each. They wait for the default stream, which has loaded the rows."""
    return [cupy.cuda.Stream() for _ in range(MOST_STREAMS)]


def on_streams(work: Callable[[int], None], count: int, most: int) -> None:
    """Call `work(i)` for each i below `count`, on up to `most` threads with a stream each."""
    streams, gpu = _streams()[: min(count, most)], current_device()
    waiting = iter(range(count))
    if len(streams) < 2:
        for number in waiting:
            work(number)
        return

    def give_up() -> None:
        deque(waiting, maxlen=0)  # after an error, nothing more is started

    def drain(stream: Any) -> None:
        try:
            with cupy.cuda.Device(gpu), stream:
                for number in waiting:
                    work(number)
        finally:
            give_up()

    cupy.cuda.get_current_stream().synchronize()
    with ThreadPoolExecutor(len(streams), thread_name_prefix="kmdr-stream") as pool:
        threads = [pool.submit(contextvars.copy_context().run, drain, stream) for stream in streams]
        try:
            for thread in threads:
                thread.result()
        finally:
            give_up()
