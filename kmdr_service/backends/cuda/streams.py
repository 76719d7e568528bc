"""Several solves at once on one GPU. A block of SMO keeps one processor busy, and would leave the others idle.

The solves are greenlets of the calling thread, and hand over only to wait for the GPU. As threads they would each
have to be woken, on a core with cold caches, which costs more than starting a round.
"""

import contextvars
import functools
import time
from collections.abc import Callable
from typing import Any

import cupy
from greenlet import getcurrent, greenlet

MOST_STREAMS = 16
_NOT_READY = 600  # cudaErrorNotReady


@functools.cache
def _streams(gpu: int) -> list[Any]:
    """Kept, since CuPy's pool keeps memory for each. They wait for the default stream, which has loaded the rows."""
    return [cupy.cuda.Stream() for _ in range(MOST_STREAMS)]


class _Solver(greenlet):  # type: ignore[misc]
    """Runs only while its stream is the current one."""

    def __init__(self, run: Callable[[], None], stream: Any) -> None:
        super().__init__(run)
        self.stream, self.gr_context = stream, contextvars.copy_context()

    @property
    def must_wait(self) -> bool:
        """After a fault on the GPU a stream is never `done`. Its solve then goes on, and its next call raises."""
        return bool(cupy.cuda.runtime.streamQuery(self.stream.ptr) == _NOT_READY)


def is_beside_others() -> bool:
    return isinstance(getcurrent(), _Solver)


def wait_for_stream() -> None:
    """Among solves side by side, the others go on meanwhile. A solve alone is left to wait in its next copy."""
    if is_beside_others() and getcurrent().must_wait:
        getcurrent().parent.switch()


def on_streams(work: Callable[[int], None], count: int, most: int) -> None:
    """Call `work(i)` for each i below `count`, up to `most` at a time, with a stream each."""
    waiting, streams = iter(range(count)), _streams(cupy.cuda.runtime.getDevice())[: min(count, most)]

    def drain() -> None:
        for number in waiting:
            work(number)

    if len(streams) < 2 or is_beside_others():
        return drain()
    cupy.cuda.get_current_stream().synchronize()
    solvers = [_Solver(drain, stream) for stream in streams]
    try:
        while solvers := [solver for solver in solvers if not solver.dead]:
            if not (ready := [solver for solver in solvers if not solver.must_wait]):
                time.sleep(0)  # lets other threads have the GIL
            for solver in ready:
                with solver.stream:
                    solver.switch()
    finally:
        for solver in solvers:  # after an error or Ctrl-C, the others unwind and free their arrays
            with solver.stream:
                solver.throw()
