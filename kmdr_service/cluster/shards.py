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
        self._loaded = _LoadedRows(device, X, transform, precise)
        self._indices, self._active = np.arange(len(X)), self._loaded.rows
        self._ahead = _IncrementalSum(self._loaded)

    def activate(self, indices: Array) -> None:
        self._indices, self._active = indices, self._loaded.rows
        if not np.array_equal(indices, np.arange(len(self._active))):
            self._active = self._active.take(indices)

    def sums(self, terms: WeightedRows, expected: Sequence[WeightedRows], with_expected: bool) -> Floats:
        """The kernel sum of `terms` at the active rows. `expected` is queued; `with_expected` adds the whole queue."""
        for more in expected:
            self._ahead.add(more)
        sums = np.zeros(len(self._active))
        if len(terms.X) and len(sums):
            sums = self._loaded.expansion(terms).evaluate(self._active)[0, 0]
        if with_expected:
            sums += self._ahead.finish()[self._indices]
            self._ahead = _IncrementalSum(self._loaded)
        return sums

    def work_ahead(self) -> bool:
        return self._ahead.advance()

    def close(self) -> None:
        backend = self._loaded.backend
        del self._loaded, self._active, self._ahead
        backend.release_memory(beyond=KEPT_DEVICE_MEMORY)


class _LoadedRows:
    def __init__(self, device: Device, X: Array, transform: InputTransform, precise: bool) -> None:
        self.backend, self._transform = get_backend(device), transform
        self.rows = self.backend.load(X, transform, precise)

    def expansion(self, terms: WeightedRows) -> Expansion:
        vectors = self.backend.load(terms.X, self._transform, self.rows.precise)
        return self.backend.expansion(vectors, Groups.single(np.arange(len(vectors)), terms.coefficients))

    @cached_property
    def tiles(self) -> list[tuple[slice, DeviceRows]]:
        """All the rows, in tiles that each take one short step."""
        numbers = np.arange(len(self.rows))
        each = 256 * math.ceil(_STEP_SECONDS / (self.backend.costs(self.rows).value * _STEP_ROWS) / 256)
        spans = [slice(first, first + each) for first in range(0, len(numbers), each)]
        return [(span, self.rows.take(numbers[span])) for span in spans]


class _IncrementalSum:
    """A kernel sum at all the rows of a shard, worked out a little at a time."""

    def __init__(self, loaded: _LoadedRows) -> None:
        self._loaded, self._total = loaded, np.zeros(len(loaded.rows))
        self._waiting: deque[WeightedRows] = deque()
        self._begun: deque[tuple[Expansion, slice, DeviceRows]] = deque()

    def add(self, terms: WeightedRows) -> None:
        parts = math.ceil(len(terms.X) / _STEP_ROWS)
        self._waiting += (WeightedRows(terms.X[i::parts], terms.coefficients[i::parts]) for i in range(parts))

    def advance(self) -> bool:
        """False if there was nothing left to do."""
        if self._waiting and not self._begun:
            expansion = self._loaded.expansion(self._waiting.popleft())
            self._begun += ((expansion, *tile) for tile in self._loaded.tiles)
        if not self._begun:
            return False
        expansion, span, rows = self._begun.popleft()
        self._total[span] += expansion.evaluate(rows)[0, 0]
        return True

    def finish(self) -> Floats:
        while self.advance():
            pass
        return self._total
