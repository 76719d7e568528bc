"""The shape of the next round of refinement: how many blocks, which variables, and whether to narrow first.

The constants are one setting for all problems; times change slowly around them.
"""

import itertools
import math
import random

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.protocol import BlockStop, PairSelection
from kmdr_service.backends.rounds import BINS, Costs, Cut, Round, Status, bin_of

TUNING = dict(
    cover=2.0,
    strong=0.3,
    reduction=0.1,
    steps=0.7,
    random_every=2,
    margin=0.07,
    keep=0.6,
    damp=0.8,
    block=0,
    lanes=0,
    widen=6.0,
    damp_down=0.8,
    narrow_at=0.3,
    drop=0.05,
    reach=16.0,
    sure=0.05,
    start=1.0,
    solo=2.0,
)
_LAST_VIOLATING_BIN = BINS // 2 - 1


class Schedule:
    def __init__(self, costs: Costs, tol: float, selection: PairSelection, seed: int) -> None:
        self._costs, self._tol, self._selection = costs, tol, selection
        self._random = random.Random(seed)
        self._rounds, self._last_gap = 0, 0.0
        self._last: Round | None = None
        self._damping = {
            False: TUNING["start"] ** 2,
            True: TUNING["start"],
        }  # for blocks split at random, and by neighbours

    def plan(self, status: Status) -> Round:
        sides = status.ranks.sum(axis=1).tolist()
        # Blocks that gained next to nothing are in each other's way. One block of the worst violators cannot fail.
        cautious = self._last is not None and status.gain < 1e-6 * self._last_gap
        blocks = 1 if cautious else self._blocks(status, sum(sides))
        size = min(TUNING["block"] or self._costs.block, sum(sides) // blocks)
        count = blocks * size
        rising = min(max(count // 2, count - sides[1]), sides[0])  # half from each end, unless one runs out
        cuts = (self._cut(status.ranks[0], rising, cautious), self._cut(status.ranks[1], count - rising, cautious))
        # Each block keeps its own sum, so blocks of neighbours alone could never move weight between regions.
        every = TUNING["random_every"]
        by_neighbours = self._rounds % every != every - 1 if every > 0 else self._rounds % every == 0
        self._learn_damping(status)
        damping = min(self._damping[by_neighbours], blocks)
        # Blocks wait for the slowest of them, so several are stopped sooner than one.
        steps = int((TUNING["steps"] if blocks > 1 else TUNING["solo"]) * size) + 100
        stop = BlockStop(self._tol / 2 / damping, steps, self._selection, TUNING["reduction"])
        stride = next(
            s for s in itertools.count(int(count * self._random.uniform(0.3, 0.7))) if math.gcd(s, count) == 1
        )
        self._last = Round(cuts, blocks, size, by_neighbours, stride, self._random.randrange(count), damping, stop)
        self._rounds, self._last_gap = self._rounds + 1, status.gap
        return self._last

    def _blocks(self, status: Status, active: int) -> int:
        wanted = TUNING["cover"] * (status.free + status.ranks[:, : bin_of(TUNING["strong"]) + 1].sum())
        blocks = 1
        while blocks * (TUNING["block"] or self._costs.block) < min(wanted, active) and 2 * blocks <= (
            TUNING["lanes"] or self._costs.lanes
        ):
            blocks *= 2
        return blocks

    def _learn_damping(self, status: Status) -> None:
        """Blocks that all correct the same smooth error overshoot together. The join then shortens every step, and
        multipliers stop short of their bounds. Damping shortens only the curved part, so keep the weights near 1."""
        last = self._last
        if last and last.blocks > 1:
            change = (
                TUNING["damp_down"] if status.weight > TUNING["damp"] else TUNING["damp"] / max(status.weight, 0.25)
            )
            self._damping[last.by_neighbours] = max(last.damping * change, 1.0)

    def _cut(self, ranks: Array, count: int, worst_only: bool) -> Cut:
        """The worst violators tend to lie together, and fitting them alone swings the model about. So where there is
        a choice, take a few of them and an even sample of many more."""
        running = np.cumsum(ranks)
        first = last = int(running.searchsorted(count))
        if running[_LAST_VIOLATING_BIN] > count and not worst_only:
            first = int(running.searchsorted(TUNING["sure"] * count))
            last = min(int(running.searchsorted(TUNING["reach"] * count)), _LAST_VIOLATING_BIN)
        sure = int(running[first] - ranks[first])
        ties = max(int(running[last]) - sure, 1)
        return Cut(first, last, count - sure, ties, self._random.randrange(ties))

    def seconds(self, status: Status) -> float:
        """What the last round cost, by the backend's constants."""
        costs = self._costs
        return costs.round + status.steps * costs.step + status.moved * status.active * costs.value

    def narrowing(self, status: Status) -> tuple[tuple[Cut, Cut], int] | None:
        """The variables to go on with, if enough of them rest on a bound, far from the threshold, to be worth it."""
        if status.moved * status.active * self._costs.value < TUNING["narrow_at"] * self.seconds(status):
            return None
        edge = bin_of(-TUNING["margin"]) + 1
        kept = int(status.ranks[:, :edge].sum())
        return ((Cut.before(edge),) * 2, kept) if 2 <= kept < TUNING["keep"] * status.active else None
