"""One worker's part of the rows of a refinement, on its device.

While the next block is solved elsewhere, a shard works ahead on the kernel sums that unshrinking will need.
The calls alone decide what is added, and in which order, so timing changes no result.
"""

import math
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends import get_backend
from kmdr_service.backends.kernels import InputTransform
from kmdr_service.backends.protocol import Device, DeviceRows, Expansion, Groups
from kmdr_service.runtime.memory import KEPT_DEVICE_MEMORY

_STEP_SECONDS = 4e-4  # of one step of work ahead, which a call may have to wait for
_STEP_ROWS = 1024


class WeightedRows(NamedTuple):
    X: Array
    coefficients: Floats


class Shard:
    def __init__(self, device: Device, X: Array, transform: InputTransform, precise: bool) -> None:
        self._backend, self._transform = get_backend(device), transform
        self._rows = self._active = self._backend.load(X, transform, precise)
        self._indices = np.arange(len(X))
        self._ahead = np.zeros(len(X))  # the kernel sum of the expected terms at all the rows, as far as it has got
        self._waiting: deque[WeightedRows] = deque()
        self._begun: deque[tuple[Expansion, slice, DeviceRows]] = deque()

    def activate(self, indices: Array) -> None:
        self._indices, self._active = indices, self._rows
        if not np.array_equal(indices, np.arange(len(self._rows))):
            self._active = self._rows.take(indices)

    def sums(self, terms: WeightedRows, expected: Sequence[WeightedRows], with_expected: bool) -> Floats:
        """The kernel sum of `terms` at the active rows. `expected` is queued; `with_expected` adds the whole queue."""
        for X, coefficients in expected:
            parts = math.ceil(len(X) / _STEP_ROWS)
            self._waiting += (WeightedRows(X[i::parts], coefficients[i::parts]) for i in range(parts))
        sums = np.zeros(len(self._active))
        if len(terms.X) and len(sums):
            sums = self._expansion(terms).evaluate(self._active)[0, 0]
        if with_expected:
            while self.work_ahead():
                pass
            sums += self._ahead[self._indices]
            self._ahead[:] = 0
        return sums

    def work_ahead(self) -> bool:
        """Take one short step through the queue. False if there was nothing left to do."""
        if self._waiting and not self._begun:
            expansion = self._expansion(self._waiting.popleft())
            self._begun += ((expansion, *tile) for tile in self._tiles)
        if not self._begun:
            return False
        expansion, span, rows = self._begun.popleft()
        self._ahead[span] += expansion.evaluate(rows)[0, 0]
        return True

    def close(self) -> None:
        backend = self._backend
        vars(self).clear()  # the pool can give back only what nothing refers to
        backend.release_memory(beyond=KEPT_DEVICE_MEMORY)

    def _expansion(self, terms: WeightedRows) -> Expansion:
        vectors = self._backend.load(terms.X, self._transform, self._rows.precise)
        return self._backend.expansion(vectors, Groups.single(np.arange(len(vectors)), terms.coefficients))

    @cached_property
    def _tiles(self) -> list[tuple[slice, DeviceRows]]:
        """All the rows, in tiles that each take one short step."""
        numbers = np.arange(len(self._rows))
        each = 256 * math.ceil(_STEP_SECONDS / (self._backend.costs(self._rows).value * _STEP_ROWS) / 256)
        spans = [slice(first, first + each) for first in range(0, len(numbers), each)]
        return [(span, self._rows.take(numbers[span])) for span in spans]
