"""One worker's part of the rows of a refinement, on its device.

A shard is idle while the next block is solved elsewhere, and uses that time on two sums that will be asked for later:

- The changes that rows miss while they are set aside, for when the state is widened.
- The multipliers that are set aside, which seldom change again, for when the gradient is recomputed.

Which terms are added together follows from the calls alone, so that timing cannot change a result.
"""

import math
from collections import deque
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends import get_backend
from kmdr_service.backends.protocol import Device, Expansion, Groups, Rows, Space

_CHORE_SECONDS = 8e-4  # the longest that a call should wait for work that is being done ahead
_CHORE_TERMS = 1024


class Terms(NamedTuple):
    """Of a kernel sum: rows of the training set, with their numbers in it."""

    numbers: Array
    X: Array
    coefficients: Floats

    def take(self, which: Array | slice) -> "Terms":
        return Terms(*(part[which] for part in self))

    def followed_by(self, later: "Terms") -> "Terms":
        """Each row once, in the order in which they last occur."""
        both = Terms(*map(np.concatenate, zip(self, later, strict=True))).take(slice(None, None, -1))
        _, latest, places = np.unique(both.numbers, return_index=True, return_inverse=True)
        totals: Array = np.bincount(places, both.coefficients)
        return both._replace(coefficients=totals[places]).take(np.sort(latest)[::-1])


class Shard:
    def __init__(self, device: Device, X: Array, space: Space, precise: bool) -> None:
        self._resident = _Resident(device, X, space, precise)
        self._rows = self._active = self._resident.rows
        self._indices = np.arange(len(X))
        self._no_terms = Terms(np.zeros(0, np.int32), X[:0].copy(), np.zeros(0))
        self._settled = _SlowSum(self._resident)
        self.forget_missed()

    def activate(self, indices: Array) -> None:
        self._indices, self._active = indices, self._rows
        if not np.array_equal(indices, np.arange(len(self._rows))):
            self._active = self._rows.take(indices)

    def sums(self, terms: Terms, spare_seconds: float | None = None) -> Floats:
        """At the active rows. With the time until the next call, if the other rows are missing these terms."""
        if spare_seconds is not None:
            self._news.append((terms, spare_seconds))
        if not len(terms.X) or not len(self._active):
            return np.zeros(len(self._active))
        sums: Floats = self._resident.expansion(terms).evaluate(self._active)[0, 0]
        return sums

    def missed_sums(self) -> Floats:
        while self._news:
            self._sort_news()
        sums: Floats = self.sums(self._unsummed) + self._missed.finish()[self._indices]
        return sums

    def forget_missed(self) -> None:
        self._news: deque[tuple[Terms, float]] = deque()
        self._missed, self._unsummed = _SlowSum(self._resident), self._no_terms

    def settle(self, terms: Terms) -> None:
        self._settled.add(terms)

    def sums_with_settled(self, terms: Terms) -> Floats:
        sums: Floats = self.sums(terms) + self._settled.finish()[self._indices]
        return sums

    def do_a_chore(self) -> bool:
        if self._news:
            self._sort_news()
            return True
        return self._missed.advance() or self._settled.advance()

    def _sort_news(self) -> None:
        """Rows that have just moved will probably move again. Start on the others, as far as there is time."""
        latest, seconds = self._news.popleft()
        terms = self._unsummed.followed_by(latest)
        room = int(seconds / (self._resident.seconds_a_value * len(self._rows)))
        count = min(max(len(terms.X) - len(latest.X), 0), room)
        self._missed.add(terms.take(slice(count)))
        self._unsummed = terms.take(slice(count, None))


class _Resident:
    """Rows on this worker's device."""

    def __init__(self, device: Device, X: Array, space: Space, precise: bool) -> None:
        self._backend, self._space = get_backend(device), space
        self.rows = self._backend.load(X, space, precise)
        self.seconds_a_value = self._backend.costs(self.rows).value

    def expansion(self, terms: Terms) -> Expansion:
        vectors = self._backend.load(terms.X, self._space, self.rows.precise)
        return self._backend.expansion(vectors, Groups.single(np.arange(len(vectors)), terms.coefficients))

    @cached_property
    def pieces(self) -> list[tuple[slice, Rows]]:
        """All the rows, cut so that a chore is short."""
        numbers = np.arange(len(self.rows))
        each = 256 * math.ceil(_CHORE_SECONDS / (self.seconds_a_value * _CHORE_TERMS) / 256)
        spans = [slice(first, first + each) for first in range(0, len(numbers), each)]
        return [(span, self.rows.take(numbers[span])) for span in spans]


class _SlowSum:
    """A kernel sum at all the rows of a shard, worked out a little at a time."""

    def __init__(self, resident: _Resident) -> None:
        self._resident, self._total = resident, np.zeros(len(resident.rows))
        self._waiting: deque[Terms] = deque()
        self._begun: deque[tuple[Expansion, slice, Rows]] = deque()

    def add(self, terms: Terms) -> None:
        self._waiting += (terms.take(slice(i, i + _CHORE_TERMS)) for i in range(0, len(terms.X), _CHORE_TERMS))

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
