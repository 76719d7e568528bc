"""Every task is the same quadratic program (QP) over signed multipliers:

    maximise  p.beta - beta.K.beta / 2    with  lo <= beta <= hi  and  sum(beta) fixed;    g = p - K beta

It is solved when the violation, `max g[beta < hi] - min g[beta > lo]`, is under the tolerance.

The nu formulations fix two sums: that of the variables `in_second`, and that of the others. Each of these two parts has
its own threshold and violation, and SMO's pairs come from one part at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import numpy as np

from kmdr_service.arrays import Array, Floats

PairSelection = Literal["second_order", "first_order", "adaptive"]
SECOND_ORDER, FIRST_ORDER, ADAPTIVE = range(3)  # compiled code knows a selection by its position above
SMALLEST_GAP = 1 / 64  # of the violation; below it, rounding between near-duplicate rows would pose as a gain
TRIAL_STEPS, TRIAL_PERIOD = 16, 256  # adaptive selection tries each order this long, this often
TURN_STEPS = 8  # in one part of a QP with two sums; longer turns zigzag, and shorter ones spend more on turning
FIRST_ORDER_COST = 0.6  # of a second-order step


@dataclass(frozen=True, eq=False)
class QPBatch:
    """QPs side by side, each (qps, width). Past its length a QP has lo = hi = beta = 0."""

    rows: Array  # int32: the row behind each variable
    p: Floats
    lo: Floats
    hi: Floats
    beta: Floats  # the start
    lengths: Array  # (qps,) int32
    in_second: Array | None = None  # bool; those variables come last, except in the blocks of a round

    @classmethod
    def zeros(cls, qps: int, width: int, two_sums: bool = False) -> Self:
        p, lo, hi, beta = np.zeros((4, qps, width))
        in_second = np.zeros((qps, width), bool) if two_sums else None
        return cls(np.zeros((qps, width), np.int32), p, lo, hi, beta, np.zeros(qps, np.int32), in_second)

    @classmethod
    def join(cls, parts: Sequence["QPBatch"], first_rows: Sequence[int]) -> Self:
        """One batch over rows among which each part's own begin at its `first_rows`. Each has one sum."""
        joined, first = cls.zeros(sum(map(len, parts)), max(part.p.shape[1] for part in parts)), 0
        for part, first_row in zip(parts, first_rows, strict=True):
            qps, width = slice(first, first + len(part)), part.p.shape[1]
            for name in ("rows", "p", "lo", "hi", "beta"):
                getattr(joined, name)[qps, :width] = getattr(part, name)
            joined.rows[qps] += first_row
            joined.lengths[qps], first = part.lengths, qps.stop
        return joined

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, which: slice | Array) -> "QPBatch":
        parts: list[Any] = [None if part is None else part[which] for part in vars(self).values()]
        return QPBatch(*parts)

    @property
    def has_unit_margin(self) -> bool:
        """nu-SVC: two sums, the negative variables first, and p = 0. Its solution is scaled to an offset of 1."""
        return self.in_second is not None and bool(self.lo[0, 0] < 0)

    @property
    def split(self) -> int | None:
        """Where the second sum's variables begin, in a single QP."""
        return None if self.in_second is None else int(self.lengths[0] - np.count_nonzero(self.in_second))


@dataclass(frozen=True)
class BlockStop:
    """A solve ends at a violation of `max(tol, reduction * the starting one)`, or after `max_steps`."""

    tol: float
    max_steps: int
    selection: PairSelection = "second_order"
    reduction: float = 0.0  # if 0, the end is confirmed on a recomputed gradient

    @property
    def selection_code(self) -> int:
        return get_args(PairSelection).index(self.selection)


@dataclass(frozen=True, eq=False)
class BlockSolution:
    beta: Floats  # (qps, width)
    g: Floats  # (qps, width); recomputed from beta where `reduction` is 0, else undefined
    steps: Array  # (qps,)
    gains: Floats  # (qps,): the rise of the objective
