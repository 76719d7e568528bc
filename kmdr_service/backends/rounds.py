"""The state of a QP that is solved in rounds, and what its driver tells it.

To pick variables, a state ranks them. A variable is on side 0 if it may only rise, on side 1 if it may only fall,
and, if free, on the side where it violates the threshold b. Its own violation, `g - b` on side 0 and `b - g` on
side 1, as a share of the QP's, falls into one of `BINS` logarithmic bins; bin 0 holds the worst.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.qp import BlockStop

BINS = 512
THRESHOLD_BINS = 1024  # b is found to this fraction of the violation
DUST = 1e-6  # a multiplier this close to its block's solution, as a share of its box, takes that value
JOIN_SWEEPS = 10
# A float32's exponent and three bits of its mantissa, counted from 2^-20, give eight bins an octave.
LEVEL_SHIFT, LOWEST_LEVEL = 20, (127 - 20) * 8


def bin_of(violation: float) -> int:
    level = min(max((int(np.float32(abs(violation)).view(np.int32)) >> LEVEL_SHIFT) - LOWEST_LEVEL, 0), BINS // 2 - 1)
    return BINS // 2 - 1 - level if violation >= 0 else BINS // 2 + level


def coprime_near(count: int, share: float = 0.618) -> int:
    """A stride that visits every place below `count` once. At the golden ratio it spreads them most evenly."""
    return next(stride for stride in itertools.count(int(count * share)) if math.gcd(stride, count) == 1)


class Status(NamedTuple):
    """Sums and counts are over the active variables."""

    top: float  # max g[beta < hi]
    bottom: float  # min g[beta > lo]
    threshold: float  # the b of least gap
    gap: float  # sum(max((g - b)(hi - beta), (g - b)(lo - beta)))
    dual: float  # beta.(p + g) / 2
    mass: float  # sum|beta|
    spread: float  # std(p - g)
    free: float
    support: float
    # About the last round:
    gain: float  # the rise of the objective
    weight: float  # the blocks' mean weight in the join
    steps: float  # of the slowest block
    moved: float
    ranks: Array  # (2, BINS): how many variables each side has in each bin
    offset: float = 0.0  # with two sums, the first part's b is `threshold` plus this, and the second's minus this

    @property
    def active(self) -> int:
        return int(self.ranks.sum())

    @property
    def violation(self) -> float:
        return max(self.top - self.bottom, 0.0)


def parts_of(active: int, split: int | None) -> list[slice]:
    """The variables of each sum. A state ranks each part by itself."""
    parts = [slice(0, active)] if split is None else [slice(0, split), slice(split, active)]
    return [part for part in parts if part.start < part.stop]


def joined(statuses: Sequence[Status]) -> Status:
    """Of the parts together. `top` and `bottom` are those of the worse."""
    if len(statuses) == 1:
        return statuses[0]
    first, second = statuses
    sums: dict[str, Any] = {
        name: getattr(first, name) + getattr(second, name)
        for name in ("gap", "dual", "mass", "free", "support", "ranks")
    }
    worse, offset = max(statuses, key=lambda it: it.violation), (first.threshold - second.threshold) / 2
    return first._replace(
        **sums,
        top=worse.top,
        bottom=worse.bottom,
        threshold=first.threshold - offset,
        offset=offset,
        spread=max(first.spread, second.spread),
    )


class Cut(NamedTuple):
    """On one side: every variable before bin `first`, and `extra` of the `ties` from there to `last`, evenly spaced."""

    first: int
    last: int
    extra: int
    ties: int
    phase: int  # from 0 to ties - 1; shifts which ties are taken

    @classmethod
    def before(cls, first: int) -> "Cut":
        return cls(first, first, 0, 1, 0)


@dataclass(frozen=True)
class Round:
    cuts: tuple[Cut, Cut]  # they select exactly blocks * size variables
    blocks: int  # a power of two
    size: int
    by_neighbours: bool
    stride: int  # coprime with blocks * size; the picks are shuffled by `(i * stride + seed) % (blocks * size)`
    seed: int
    damping: float  # blocks see g / damping, which shortens their steps along the directions that they share
    stop: BlockStop


class Costs(NamedTuple):
    """Rough seconds, for choosing the shape of a round. Constants rather than clocks keep training repeatable."""

    round: float
    step: float  # one SMO step
    value: float  # one kernel value in a kernel sum
    lanes: int  # how many blocks can be solved at the same time
    block: int  # the best number of variables in each of several blocks
    smallest_block: int  # a single block is made to measure, between these two
    largest_block: int
    threads: int = 1  # that share a kernel sum, which `value` allows for
    has_streams: bool = False  # QPs side by side take their steps at once, but one host thread starts all their rounds
    steps_alone: float = 3.0  # the most that a single block takes in a round, for each of its variables

    def beside_others(self) -> "Costs":
        """For one of several QPs that are solved side by side. On streams, few long rounds are the cheapest."""
        if self.has_streams:
            return self._replace(smallest_block=self.largest_block, steps_alone=8.0)
        return self._replace(value=self.value * self.threads, threads=1)


class State(Protocol):
    """Owns the rows, beta and g."""

    def status(self) -> Status:
        """Measure and rank the active variables."""

    def advance(self, plan: Round) -> None:
        """Pick by the last ranking, split, solve, join, and update g."""

    def shrink(self, cuts: tuple[Cut, Cut], count: int) -> None:
        """Keep only the `count` variables that the cuts select active; the others keep their beta."""

    def unshrink(self) -> None:
        """After `shrink`: make every variable active, and bring g up to date with the multipliers that have changed."""

    def refresh(self) -> None:
        """Make every variable active, and recompute g from beta."""

    def multipliers(self) -> Floats: ...
