"""One worker's part of the rows of a refinement, on its device.

A shard would be idle while the next block is solved elsewhere. It spends that time on changes that the rows which are
set aside will have to catch up with. What is added together follows from the calls alone, so timing changes no result.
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

_CHORE_SECONDS = 4e-4  # the longest that a call should wait for work that is being done ahead
_CHORE_TERMS = 1024


class Terms(NamedTuple):
    X: Array
    coefficients: Floats


class Shard:
    def __init__(self, device: Device, X: Array, transform: InputTransform, precise: bool) -> None:
        self._resident = _Resident(device, X, transform, precise)
        self._indices, self._active = np.arange(len(X)), self._resident.rows
        self._ahead = _SlowSum(self._resident)

    def activate(self, indices: Array) -> None:
        self._indices, self._active = indices, self._resident.rows
        if not np.array_equal(indices, np.arange(len(self._active))):
            self._active = self._active.take(indices)

    def sums(self, terms: Terms, expected: Sequence[Terms], with_expected: bool) -> Floats:
        """At the active rows; `with_expected` adds all that was expected since it was last set."""
        for more in expected:
            self._ahead.add(more)
        sums = np.zeros(len(self._active))
        if len(terms.X) and len(sums):
            sums = self._resident.expansion(terms).evaluate(self._active)[0, 0]
        if with_expected:
            sums += self._ahead.finish()[self._indices]
            self._ahead = _SlowSum(self._resident)
        return sums

    def do_a_chore(self) -> bool:
        return self._ahead.advance()

    def close(self) -> None:
        backend = self._resident.backend
        del self._resident, self._active, self._ahead
        backend.release_memory(beyond=KEPT_DEVICE_MEMORY)


class _Resident:
    def __init__(self, device: Device, X: Array, transform: InputTransform, precise: bool) -> None:
        self.backend, self._transform = get_backend(device), transform
        self.rows = self.backend.load(X, transform, precise)

    def expansion(self, terms: Terms) -> Expansion:
        vectors = self.backend.load(terms.X, self._transform, self.rows.precise)
        return self.backend.expansion(vectors, Groups.single(np.arange(len(vectors)), terms.coefficients))

    @cached_property
    def pieces(self) -> list[tuple[slice, DeviceRows]]:
        """All the rows, cut so that a chore is short."""
        numbers = np.arange(len(self.rows))
        each = 256 * math.ceil(_CHORE_SECONDS / (self.backend.costs(self.rows).value * _CHORE_TERMS) / 256)
        spans = [slice(first, first + each) for first in range(0, len(numbers), each)]
        return [(span, self.rows.take(numbers[span])) for span in spans]


class _SlowSum:
    """A kernel sum at all the rows of a shard, worked out a little at a time."""

    def __init__(self, resident: _Resident) -> None:
        self._resident, self._total = resident, np.zeros(len(resident.rows))
        self._waiting: deque[Terms] = deque()
        self._begun: deque[tuple[Expansion, slice, DeviceRows]] = deque()

    def add(self, terms: Terms) -> None:
        parts = math.ceil(len(terms.X) / _CHORE_TERMS)
        self._waiting += (Terms(terms.X[i::parts], terms.coefficients[i::parts]) for i in range(parts))

    def advance(self) -> bool:
        """False if there was nothing left to do."""
        if self._waiting and not self._begun:
            expansion = self._resident.expansion(self._waiting.popleft())
            self._begun += ((expansion, *piece) for piece in self._resident.pieces)
        if not self._begun:
            return False
        expansion, span, rows = self._begun.popleft()
        self._total[span] += expansion.evaluate(rows)[0, 0]
        return True

    def finish(self) -> Floats:
        while self.advance():
            pass
        return self._total
