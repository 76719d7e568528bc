"""A pass over the rows, block by block. A block stays on its device if there is room, and is otherwise read again."""

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.hessian import Lane, lanes
from kmdr_service.runtime.memory import available_bytes
from kmdr_service.training.refit.objective import Basis, Part
from kmdr_service.training.refit.rows import Block, Rows, Used

_KEPT_SHARE, _MOST_KEPT_BYTES = 0.25, 2 << 30  # of the host's free memory
_SPARED_SHARE = 0.4  # of the device's
_HOST_ROW_BYTES = 16  # a target and a cost


@dataclass(frozen=True, eq=False)
class Total:
    """A sum with its rounding error, so that the order of the terms, and who added them, does not show in `value`."""

    high: Floats | float = 0.0
    low: Floats | float = 0.0

    def __add__(self, other: "Total") -> "Total":
        high = self.high + other.high
        taken = high - self.high
        return Total(high, self.low + other.low + ((self.high - (high - taken)) + (other.high - taken)))

    @property
    def value(self) -> Floats:
        return np.asarray(self.high + self.low)


class KeptBlocks:
    """The blocks that one process has on its device. They only save time: a pass gives the same sums without them."""

    def __init__(self, rows: Rows, device_bytes: int, spared_bytes: int) -> None:
        """Of the `device_bytes` that are free, it leaves a share and `spared_bytes` more."""
        self._rows, self.parts = rows, dict[Block, list[Part]]()
        self._least_free = _SPARED_SHARE * device_bytes + spared_bytes
        self._host_room = min(_KEPT_SHARE * available_bytes(), _MOST_KEPT_BYTES)

    def sum(
        self,
        basis: Basis,
        point: Floats,
        blocks: Sequence[Block],
        read: Callable[[Block], Used],
        check: Callable[[], None],
    ) -> Total:
        """`Basis.loss_and_gradient` over these blocks."""

        def work(block: Block, lane: Lane) -> Total:
            with lane():
                parts = self.parts[block] if block in self.parts else self._load(basis, block, read(block))
                return Total(basis.loss_and_gradient(parts, point))

        return sum(_overlapped(work, blocks, lanes(basis.backend), check), Total())

    def _load(self, basis: Basis, block: Block, used: Used) -> list[Part]:
        rows, backend, (chunk, is_held_out) = self._rows, basis.backend, used
        parts = Part.all_of(backend, basis.objective, chunk, is_held_out) if len(chunk) else []
        self._host_room -= len(chunk) * (rows.row_bytes if backend.device == "cpu" else _HOST_ROW_BYTES)
        if self._host_room >= 0 and backend.free_bytes() > self._least_free:
            self.parts[block] = parts
        return parts


def _overlapped(
    work: Callable[[Block, Lane], Total], blocks: Sequence[Block], lanes: list[Lane], check: Callable[[], None]
) -> Iterable[Total]:
    """A block in each lane at a time. Only this thread may `check`, since that is where its task waits for its turn."""
    if min(len(blocks), len(lanes)) == 1:
        for block in blocks:
            check()
            yield work(block, lanes[0])
        return
    with ThreadPoolExecutor(len(lanes), thread_name_prefix="kmdr-lane") as threads:
        running = deque[Future[Total]]()
        for number, block in enumerate(blocks):
            check()
            running.append(threads.submit(contextvars.copy_context().run, work, block, lanes[number % len(lanes)]))
            if len(running) == len(lanes):
                yield running.popleft().result()
        yield from (future.result() for future in running)
