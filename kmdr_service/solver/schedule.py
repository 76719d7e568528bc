"""The shape of the next round of refinement: how many blocks, which variables, and whether to shrink first.

The constants are one setting for all problems and both backends; times change slowly around them.
"""

import math
import random

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.qp import BlockStop, PairSelection
from kmdr_service.backends.rounds import BINS, Costs, Cut, Round, Status, bin_of, coprime_near

_STRONG = bin_of(0.3)  # a violator in this bin or an earlier one is strong
_SETTLED = bin_of(-0.07) + 1  # a variable from this bin on may be shrunk away
_COVER = 1.5  # room in a round, for each free variable and strong violator
_WORST_SHARE = 0.25  # of the picks, where there are more violators than room
_REDUCTION = 0.15  # of its violation, at which a block stops
_STEPS_TOGETHER = 0.7  # a variable; blocks wait for the slowest, so several are stopped sooner than one
_GOOD_WEIGHT, _EASING = 0.8, 0.8
_LEAST_GAIN = 1e-6  # of the gap
_UPDATES_A_SOLVE = 4  # the most that a round's update should cost, if all its variables moved
_UPDATE_SHARE = 0.3  # shrink if updates take this much of a round,
_KEPT_ALONE, _KEPT_TOGETHER = 0.8, 0.6  # and no more than this would stay; several blocks unsettle the rest sooner


class Schedule:
    def __init__(self, costs: Costs, tol: float, selection: PairSelection, seed: int) -> None:
        self._costs, self._tol, self._selection = costs, tol, selection
        self._random = random.Random(seed)
        self._last: Round | None = None
        self._last_gap, self._last_gain, self._was_cautious, self._least_gain = 0.0, 0.0, False, _LEAST_GAIN
        self._damping = {False: 1.0, True: 1.0}  # for blocks split at random, and by neighbours

    def plan(self, status: Status, needed: float, most_steps: float = math.inf) -> Round:
        """`needed` is the share of the present gap that would end the run."""
        last, sides = self._last, status.ranks.sum(axis=1).tolist()
        cautious = self._is_stuck(status)
        # Room for the free variables and the strong violators.
        wanted = min(int(_COVER * (status.free + status.ranks[:, : _STRONG + 1].sum())), status.active)
        blocks, size = self._shape(wanted, status.active, cautious)
        count = blocks * size
        rising = min(max(count // 2, count - sides[1]), sides[0])  # half from each end, unless one runs out
        cuts = (self._cut(status.ranks[0], rising, cautious), self._cut(status.ranks[1], count - rising, cautious))
        # Each block keeps its own sum, so blocks of neighbours alone could never move weight between regions.
        by_neighbours = last is None or not last.by_neighbours
        self._learn_damping(status)
        damping = min(self._damping[by_neighbours], blocks)
        steps = int(min((_STEPS_TOGETHER if blocks > 1 else self._costs.steps_alone) * size + 100, most_steps))
        # The last steps are the dearest, so a block that can end the run by itself goes no further than it must.
        reduction = min(max(0.7 * needed, _REDUCTION), 0.5) if blocks == 1 and wanted <= size else _REDUCTION
        stop = BlockStop(self._tol / 2 / damping, steps, self._selection, reduction)
        stride = coprime_near(count, self._random.uniform(0.3, 0.7))
        self._last = Round(cuts, blocks, size, by_neighbours, stride, self._random.randrange(count), damping, stop)
        self._last_gap, self._last_gain, self._was_cautious = status.gap, status.gain, cautious
        return self._last

    def _is_stuck(self, status: Status) -> bool:
        """Blocks that gained next to nothing may be in each other's way. One block of the worst violators cannot fail.

        If it does no better, then gains are simply small beside the gap, as they are at a large C.
        """
        if self._was_cautious and status.gain < self._last_gain and status.free > self._costs.largest_block:
            self._least_gain = min(self._least_gain, status.gain / max(self._last_gap, 1e-300)) / 4
        return self._last is not None and status.gain < self._least_gain * self._last_gap

    def _shape(self, wanted: int, active: int, single: bool) -> tuple[int, int]:
        """How many blocks, and of what size, come nearest to holding `wanted` variables."""
        costs = self._costs
        if single or wanted <= costs.largest_block or costs.lanes == 1:
            return 1, min(max(math.ceil(wanted / 256) * 256, costs.smallest_block), costs.largest_block, active)
        # Blocks that follow one another waste fewer moves than blocks side by side, which pays if moves are dear.
        affordable = _UPDATES_A_SOLVE * (costs.round + costs.block * costs.step) / (costs.block * active * costs.value)
        blocks = 2 ** min(
            math.ceil(math.log2(wanted / costs.block)), int(math.log2(min(max(affordable, 2), costs.lanes)))
        )
        return blocks, min(costs.block, active // blocks)

    def _learn_damping(self, status: Status) -> None:
        """Blocks that all correct the same smooth error overshoot together. The join then shortens every step, and
        multipliers stop short of their bounds. Damping shortens only the curved part, so keep the weights near 1."""
        last = self._last
        if last and last.blocks > 1:
            change = _EASING if status.weight > _GOOD_WEIGHT else _GOOD_WEIGHT / max(status.weight, 0.25)
            self._damping[last.by_neighbours] = max(last.damping * change, 1.0)

    def _cut(self, ranks: Array, count: int, worst_only: bool) -> Cut:
        """The worst violators lie together, and fitting them alone swings the model about, while free variables pile
        up unattended. So where there is a choice, take a few of the worst and an even sample of all the rest."""
        running, last_violating = np.cumsum(ranks), BINS // 2 - 1
        first = last = int(running.searchsorted(count))
        if running[last_violating] > count and not worst_only:
            first, last = int(running.searchsorted(_WORST_SHARE * count)), last_violating
        sure = int(running[first] - ranks[first])
        ties = max(int(running[last]) - sure, 1)
        return Cut(first, last, count - sure, ties, self._random.randrange(ties))

    def seconds(self, status: Status) -> float:
        """What the last round cost, by the backend's constants."""
        costs = self._costs
        return costs.round + status.steps * costs.step + status.moved * status.active * costs.value

    def shrinking(self, status: Status) -> tuple[tuple[Cut, Cut], int] | None:
        """The variables to go on with, if enough of them rest on a bound, far from the threshold, to be worth it."""
        if status.moved * status.active * self._costs.value < _UPDATE_SHARE * self.seconds(status):
            return None
        kept = int(status.ranks[:, :_SETTLED].sum())
        share = _KEPT_TOGETHER if self._last and self._last.blocks > 1 else _KEPT_ALONE
        return ((Cut.before(_SETTLED),) * 2, kept) if 2 <= kept < share * status.active else None
