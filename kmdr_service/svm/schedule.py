"""The shape of the next round of refinement: how many blocks, which variables, and whether to narrow first."""

import math
import random

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.protocol import BlockStop, PairSelection
from kmdr_service.backends.rounds import BINS, Costs, Cut, Round, Status, bin_of

TUNING = dict(
    cover=2.0,
    strong=0.05,
    reduction=0.1,
    steps=0.7,
    random_every=2,
    margin=0.15,
    keep=0.6,
    damp=0.6,
    block=0,
    lanes=0,
    widen=4.0,
    damp_down=0.8,
    narrow_at=0.3,
    drop=0.05,
    reach=1.0,
    sure=0.3,
    start=1.0,
    near_cap=1e9,
)


class Schedule:
    def __init__(self, costs: Costs, tol: float, selection: PairSelection, seed: int) -> None:
        self._costs, self._tol, self._selection = costs, tol, selection
        self._random = random.Random(seed)
        self._rounds = 0
        self._last: Round | None = None
        self._damping = {
            False: TUNING["start"] ** 2,
            True: TUNING["start"],
        }  # for blocks split at random, and by neighbours
        self._last_gap = 0.0

    def plan(self, status: Status) -> Round:
        sides = status.ranks.sum(axis=1)
        active = int(sides.sum())
        blocks = self._blocks(status, active)
        size = min(TUNING["block"] or self._costs.block, active // blocks)
        count = blocks * size
        # Half from each end, unless one end runs out.
        rising = int(min(max(count // 2, count - sides[1]), sides[0]))
        cuts = (self._cut(status.ranks[0], rising), self._cut(status.ranks[1], count - rising))
        # Each block keeps its own sum, so blocks of neighbours alone could never move weight between regions.
        every = TUNING["random_every"]
        by_neighbours = self._rounds % every != every - 1 if every > 0 else self._rounds % every == 0
        self._learn_damping(status)
        damping = min(self._damping[by_neighbours], blocks)
        stop = BlockStop(
            self._tol / 2 / damping, int(TUNING["steps"] * size) + 100, self._selection, TUNING["reduction"]
        )
        stride = next(
            s for s in range(int(count * self._random.uniform(0.3, 0.7)), 2 * count + 2) if math.gcd(s, count) == 1
        )
        self._last = Round(cuts, blocks, size, by_neighbours, stride, self._random.randrange(count), damping, stop)
        self._rounds, self._last_gap = self._rounds + 1, status.gap
        return self._last

    def _learn_damping(self, status: Status) -> None:
        last = self._last
        if last and last.blocks > 1 and TUNING["damp"]:
            change = (
                TUNING["damp_down"] if status.weight > TUNING["damp"] else TUNING["damp"] / max(status.weight, 0.25)
            )
            self._damping[last.by_neighbours] = max(last.damping * change, 1.0)

    def _blocks(self, status: Status, active: int) -> int:
        block = TUNING["block"] or self._costs.block
        # Blocks that gained next to nothing get in each other's way; a single one always makes progress.
        if self._last and self._last.blocks > 1 and status.gain < 1e-6 * self._last_gap:
            return 1
        wanted = TUNING["cover"] * (status.free + status.ranks[:, : bin_of(TUNING["strong"]) + 1].sum())
        blocks = 1
        while blocks * block < min(wanted, active) and 2 * blocks <= (TUNING["lanes"] or self._costs.lanes):
            blocks *= 2
        return blocks

    def _cut(self, ranks: Array, count: int) -> Cut:
        running = np.cumsum(ranks)
        first = last = int(np.searchsorted(running, count))
        if running[BINS // 2 - 1] > count:
            first = int(np.searchsorted(running, TUNING["sure"] * count))
            last = min(int(np.searchsorted(running, TUNING["reach"] * count)), BINS // 2 - 1)
        sure = int(running[first] - ranks[first])
        ties = max(int(running[last]) - sure, 1)
        return Cut(first, last, count - sure, ties, self._random.randrange(ties))

    def seconds(self, status: Status) -> float:
        """What the last round cost, by the backend's constants."""
        costs = self._costs
        return float(costs.round + status.steps * costs.step + status.moved * status.ranks.sum() * costs.value)

    def narrowing(self, status: Status) -> tuple[tuple[Cut, Cut], int] | None:
        """The variables to go on with, if enough of them rest on a bound, far from the threshold, to be worth it."""
        active = int(status.ranks.sum())
        if status.moved * active * self._costs.value < TUNING["narrow_at"] * self.seconds(status):
            return None
        edge = min(bin_of(-TUNING["margin"]) + 1, BINS)
        kept = int(status.ranks[:, :edge].sum())
        return ((Cut.before(edge),) * 2, kept) if kept < TUNING["keep"] * active else None
