"""A QP in rounds with beta and g on the host. The sums that update g are an `Engine`'s, here or on workers."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu import ranking
from kmdr_service.backends.protocol import Backend, DeviceRows, Groups
from kmdr_service.backends.qp import BlockSolution, BlockStop, QPBatch
from kmdr_service.backends.rounds import DUST, JOIN_SWEEPS, Cut, Round, Status, joined, parts_of
from kmdr_service.runtime.jit import compiled

_DIRECTION_ROWS = 256


class Engine(Protocol):
    """Rows are named by their number in the training set."""

    def features(self, rows: Array) -> Array:
        """Coordinates in which near rows are alike to the kernel."""

    def activate(self, rows: Array) -> None: ...
    def active_sums(self, rows: Array, coefficients: Floats) -> Floats:
        """The kernel sum at the rows last given to `activate`."""

    def missed_sums(self, changes: Floats) -> Floats:
        """The same when the state is unshrunk, for the change of every variable since it was shrunk."""

    def expect(self, variables: Array, changes: Floats) -> None:
        """A hint that the next `missed_sums` will be given these changes."""


class HostState:
    """`solve` stands in for the backend's, for an engine that has the blocks' kernel values already."""

    def __init__(
        self,
        backend: Backend,
        rows: DeviceRows,
        engine: Engine,
        qp: QPBatch,
        solve: Callable[[QPBatch, BlockStop], BlockSolution] | None = None,
    ) -> None:
        self._backend, self._all_rows, self._engine = backend, rows, engine
        self._solve = solve or partial(backend.solve, rows)
        self._whole, self._split = qp, qp.split
        self._whole_beta: Floats = qp.beta[0].copy()
        self._last_round = (0.0, 1.0, 0.0, 0.0)
        self._threshold = 0.0
        self._when_shrunk: tuple[Floats, Floats]  # beta and g
        self._activate(np.arange(len(self._whole_beta)))
        self.refresh()

    def _activate(self, variables: Array) -> None:
        self._active, whole = variables, self._whole
        self._is_shrunk = len(variables) < len(self._whole_beta)
        which = variables if self._is_shrunk else slice(None)
        self._rows, self._p, self._lo, self._hi = (part[0][which] for part in (whole.rows, whole.p, whole.lo, whole.hi))
        self._beta = self._whole_beta[which]
        self._places = np.empty(len(variables), np.int16)
        self._engine.activate(self._rows)

    def _activate_all(self) -> None:
        if self._is_shrunk:
            self._store_beta()
            self._activate(np.arange(len(self._whole_beta)))

    def _store_beta(self) -> None:
        if self._is_shrunk:  # unshrunk, `_beta` is a view of `_whole_beta`
            self._whole_beta[self._active] = self._beta

    def multipliers(self) -> Floats:
        self._store_beta()
        return self._whole_beta.copy()

    def unshrink(self) -> None:
        beta, g = self._when_shrunk
        self._activate_all()
        self._g = g - self._engine.missed_sums(self._beta - beta)

    def refresh(self) -> None:
        # In one sum, whose error `KernelMatrix.error_is_under` measures. Parts added ahead would round worse.
        self._activate_all()
        support, self._g = np.flatnonzero(self._beta != 0), self._p.copy()
        if len(support):
            self._g -= self._fresh_sums(self._rows[support], self._beta[support])

    def _fresh_sums(self, rows: Array, coefficients: Floats) -> Floats:
        return self._engine.active_sums(rows, coefficients)

    def shrink(self, cuts: tuple[Cut, Cut], count: int) -> None:
        kept = ranking.select(self._places, np.array(cuts), count)
        if not self._is_shrunk:
            self._when_shrunk = (self._beta.copy(), self._g)
        self._g = self._g[kept]
        self._store_beta()
        self._activate(self._active[kept])

    def status(self) -> Status:
        split = None if self._split is None else int(self._active.searchsorted(self._split))
        status = joined([self._status_of(part) for part in parts_of(len(self._active), split)])
        self._threshold = status.threshold
        return status

    def _status_of(self, part: slice) -> Status:
        vectors = (self._lo[part], self._hi[part], self._beta[part], self._g[part])
        top, bottom, dual, mass, spread, free, support = ranking.survey(self._p[part], *vectors)
        threshold = ranking.best_threshold(*vectors, top, bottom)
        gap, ranks = ranking.rank(*vectors, threshold, top - bottom, self._places[part])
        return Status(top, bottom, threshold, gap, dual, mass, spread, free, support, *self._last_round, ranks)

    def advance(self, plan: Round) -> None:
        count = plan.blocks * plan.size
        picked = ranking.select(self._places, np.array(plan.cuts), count)
        picked = picked[(np.arange(count) * plan.stride + plan.seed) % count]
        if plan.by_neighbours and plan.blocks > 1:
            picked = picked[_neighbour_order(self._engine.features(self._rows[picked]), plan.blocks)]
        blocks = picked.reshape(plan.blocks, plan.size)

        # A block's unknown is its step from beta, so the variables outside it enter only through g.
        rows, lo, hi, beta = (part[blocks] for part in (self._rows, self._lo, self._hi, self._beta))
        slopes = self._g[blocks] - self._threshold
        lengths = np.full(plan.blocks, plan.size, np.int32)
        in_second = None if self._split is None else self._active[blocks] >= self._split
        batch = QPBatch(rows, slopes / plan.damping, lo - beta, hi - beta, np.zeros_like(beta), lengths, in_second)
        solution = self._solve(batch, plan.stop)
        weights, gain = np.ones(1), float(solution.gains[0])
        if plan.blocks > 1:
            weights, gain = self._join(rows, slopes, solution.beta)

        after = _take_steps(lo, hi, beta, solution.beta, weights)
        moved = after != beta
        self._beta[blocks] = after
        if self._is_shrunk:
            arrived = moved & ((after == lo) | (after == hi))  # at a bound, where it is likely to stay
            variables = self._active[blocks[arrived]]
            self._engine.expect(variables, after[arrived] - self._when_shrunk[0][variables])
        if moved.any():
            self._g -= self._engine.active_sums(rows[moved], (after - beta)[moved])
        self._last_round = (gain, float(weights.mean()), float(solution.steps.max()), float(moved.sum()))

    def _join(self, rows: Array, slopes: Floats, steps: Floats) -> tuple[Floats, float]:
        groups = Groups.nonzero(rows, steps)
        curvatures = np.zeros((len(groups), len(groups)))
        if len(groups.indices):
            sums = self._backend.expansion(self._all_rows, groups).evaluate(self._all_rows.take(groups.indices))
            terms = sums[:, 0] * groups.coefficients  # of each block's kernel sum, at the rows of all blocks
            for block, span in enumerate(map(slice, groups.starts[:-1], groups.starts[1:])):
                curvatures[block] = terms[:, span].sum(axis=1)
        return _best_weights((curvatures + curvatures.T) / 2, (slopes * steps).sum(axis=1))


def _neighbour_order(X: Array, blocks: int) -> Array:
    """Order shuffled rows so that each run of len(X) / blocks is a leaf of a tree cut at medians."""
    nodes = np.arange(len(X))[None]
    while len(nodes) < blocks:
        positions = np.stack([_two_means_positions(X, node) for node in nodes])
        upper = np.argsort(np.argsort(positions, axis=1), axis=1) >= nodes.shape[1] // 2
        nodes = np.take_along_axis(nodes, np.argsort(upper, axis=1, kind="stable"), axis=1).reshape(2 * len(nodes), -1)
    return nodes.ravel()


def _two_means_positions(X: Array, node: Array) -> Array:
    sample = X[node[:_DIRECTION_ROWS]]
    sample = sample - sample.mean(axis=0)
    direction = sample[0] - sample[-1]
    for _ in range(2):
        direction = np.einsum("i,ij->j", np.sign(np.einsum("ij,j->i", sample, direction)), sample)
    positions: Array = np.einsum("ij,j->i", X[node], direction)
    return positions


@compiled
def _best_weights(curvatures: Floats, slopes: Floats) -> tuple[Floats, float]:
    """Maximise `slopes.t - t.curvatures.t / 2` over `0 <= t <= 1` by coordinate ascent. Returns t and that value."""
    weights, residual, gain = np.zeros(len(slopes)), slopes.copy(), 0.0
    for _ in range(JOIN_SWEEPS):
        for block in range(len(slopes)):
            own, before = curvatures[block, block], weights[block]
            if own > 0:
                weights[block] = min(max(before + residual[block] / own, 0.0), 1.0)
            else:
                weights[block] = residual[block] + own * (before - 0.5) >= 0
            change = weights[block] - before
            gain += change * (residual[block] - change * own / 2)
            for other in range(len(slopes)):
                residual[other] -= change * curvatures[block, other]
    return weights, gain


@compiled
def _take_steps(lo: Floats, hi: Floats, beta: Floats, steps: Floats, weights: Floats) -> Floats:
    """beta + weight * step for each block, landing exactly on bounds and keeping each block's sum."""
    after = beta.copy()
    for block in range(len(beta)):
        surplus, roomiest, most_room = 0.0, 0, 0.0
        for t in range(beta.shape[1]):
            low, high, before, step = lo[block, t], hi[block, t], beta[block, t], steps[block, t]
            if step == 0:
                continue
            value = min(max(before + weights[block] * step, low), high)
            if (1 - weights[block]) * abs(step) <= DUST * (high - low):
                value = high if step == high - before else low if step == low - before else value
            after[block, t] = value
            surplus += value - before
            if min(value - low, high - value) > most_room:
                roomiest, most_room = t, min(value - low, high - value)
        if most_room > abs(surplus):
            after[block, roomiest] -= surplus
    return after
