"""The outputs of all pairs of three or more classes, and the votes and probabilities that they come to.

Pairs (i, j), i < j, are in the order (0, 1), (0, 2) ... (1, 2) ..., and a positive output is a vote for i. There are so
many of them that a device which can reduce them itself should. `cuda/kernels/voting.cu` follows the host's steps.
"""

import math
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.runtime.jit import compiled, inlined, read_only
from kmdr_service.runtime.threads import spread

# No pair is ever certain, which keeps the coupling solvable. LIBSVM has the same floor.
MIN_PAIR_PROBABILITY = 1e-7
COUPLING_ERROR, COUPLING_STEPS = 1e-14, 500  # where conjugate gradients stop; some 20 steps are usual


def classes_behind(n_outputs: int) -> int:
    return math.isqrt(2 * n_outputs) + 1


class PairOutputs(Protocol):
    def all(self) -> Floats:
        """(queries, pairs)"""

    def scores(self) -> Floats:
        """(queries, classes): the votes, plus a confidence within 1/3 of 0 that breaks ties. NaN if an output is."""

    def own(self, truth: Array) -> Floats:
        """(queries, classes - 1): the outputs of the pairs that each query's class is in, by rival."""

    def probabilities(self, sigmoids: Floats) -> Floats:
        """(queries, classes), coupled as by Wu, Lin and Weng from each pair's `1 / (1 + exp(A f + B))`.

        They minimise `p.Q.p = sum over pairs of (r_ji p_i - r_ij p_j)²` with sum(p) = 1, where r_ij is the chance that
        i beats j. There `Q p` is constant, so p is proportional to the solution of the definite `(Q + 1) p = 1`.
        """


@runtime_checkable
class VotingExpansion(Protocol):
    """An `Expansion` whose device reduces the pairs."""

    def pair_outputs(self, queries: Any, intercepts: Floats) -> PairOutputs: ...


def pair_outputs(expansion: Any, queries: Any, intercepts: Floats) -> PairOutputs:
    """The expansion has a group for each pair, or one for each class with a set of coefficients for each rival."""
    if isinstance(expansion, VotingExpansion):
        return expansion.pair_outputs(queries, intercepts)
    return HostPairOutputs.of_sums(expansion.evaluate(queries), intercepts)


class HostPairOutputs:
    def __init__(self, by_pair: Floats) -> None:
        """`by_pair` is (pairs, queries)."""
        self._by_pair, self._classes = read_only(np.asarray(by_pair, np.float64)), classes_behind(len(by_pair))

    @classmethod
    def of_sums(cls, sums: Floats, intercepts: Floats) -> Self:
        if sums.shape[1] == 1:
            return cls(sums[:, 0] + intercepts[:, None])
        by_pair, fixed = np.empty((len(intercepts), sums.shape[2])), (read_only(sums), read_only(intercepts))
        spread(lambda first, stop: _join(*fixed, by_pair, first, stop), len(sums), sums[0].size)
        return cls(by_pair)

    def all(self) -> Floats:
        return self._by_pair.T.copy()

    def scores(self) -> Floats:
        out = np.empty((self._by_pair.shape[1], self._classes))
        spread(lambda first, stop: _count_votes(self._by_pair, out, first, stop), self._classes, out.size)
        return out

    def own(self, truth: Array) -> Floats:
        own: Floats = self._by_pair[own_pairs(self._classes)[truth], np.arange(len(truth))[:, None]]
        return own

    def probabilities(self, sigmoids: Floats) -> Floats:
        out, fixed = np.empty((self._by_pair.shape[1], self._classes)), (self._by_pair, read_only(sigmoids))
        spread(lambda first, stop: _couple(*fixed, out, first, stop), len(out), 30 * self._classes**2)
        return out


def own_pairs(n_classes: int) -> Array:
    """(classes, classes - 1): the number of each class's pair with each of its rivals."""
    own, rivals = np.indices((n_classes, n_classes - 1))
    first, second = np.minimum(own, rivals), np.maximum(own, rivals + 1)
    pairs: Array = first * (2 * n_classes - first - 1) // 2 + second - first - 1
    return pairs


@inlined
def pair_of(a: int, b: int, classes: int) -> int:
    first = min(a, b)
    return first * (2 * classes - first - 1) // 2 + max(a, b) - first - 1


@compiled
def _join(sums: Floats, intercepts: Floats, by_pair: Floats, first: int, stop: int) -> None:
    for own in range(first, stop):
        for rival in range(own + 1, len(sums)):
            pair = pair_of(own, rival, len(sums))
            for query in range(sums.shape[2]):
                by_pair[pair, query] = sums[own, rival - 1, query] + sums[rival, own, query] + intercepts[pair]


@compiled
def _count_votes(by_pair: Floats, scores: Floats, first: int, stop: int) -> None:
    queries, classes = scores.shape
    for own in range(first, stop):
        votes, confidence = np.zeros(queries), np.zeros(queries)
        for rival in range(classes):
            if rival != own:
                outputs, sign = by_pair[pair_of(own, rival, classes)], 1.0 if own < rival else -1.0
                for query in range(queries):
                    votes[query] += (outputs[query] > 0) == (own < rival)
                    confidence[query] += sign * outputs[query]
        for query in range(queries):
            scores[query, own] = votes[query] + confidence[query] / (3 * (abs(confidence[query]) + 1))


@compiled
def _couple(by_pair: Floats, sigmoids: Floats, out: Floats, first: int, stop: int) -> None:
    classes = out.shape[1]
    system, work = np.empty((classes, classes)), np.empty((3, classes))
    for query in range(first, stop):
        for own in range(classes):
            system[own, own] = 1
        for own in range(classes):
            for rival in range(own + 1, classes):
                pair = pair_of(own, rival, classes)
                wins = 1 / (1 + math.exp(by_pair[pair, query] * sigmoids[pair, 0] + sigmoids[pair, 1]))
                wins = min(max(wins, MIN_PAIR_PROBABILITY), 1 - MIN_PAIR_PROBABILITY)
                system[own, rival] = system[rival, own] = 1 - wins * (1 - wins)
                system[own, own] += (1 - wins) ** 2
                system[rival, rival] += wins**2
        _solve_for_ones(system, out[query], work[0], work[1], work[2])
        total = 0.0
        for own in range(classes):
            out[query, own] = max(out[query, own], 0.0)
            total += out[query, own]
        for own in range(classes):
            out[query, own] /= total


@inlined
def _solve_for_ones(system: Floats, solution: Floats, residual: Floats, direction: Floats, product: Floats) -> None:
    """Conjugate gradients, preconditioned by the diagonal: n² a step, where a factorisation would cost n³."""
    n, size = len(system), 0.0
    for i in range(n):
        solution[i], residual[i], direction[i] = 0, 1, 1 / system[i, i]
        size += direction[i]
    enough = COUPLING_ERROR**2 * size
    for _ in range(COUPLING_STEPS):
        product[:], curvature, before = 0, 0.0, size
        for j in range(n):
            along = direction[j]
            for i in range(n):
                product[i] += system[j, i] * along
        for i in range(n):
            curvature += direction[i] * product[i]
        length, size = size / curvature, 0.0
        for i in range(n):
            solution[i] += length * direction[i]
            residual[i] -= length * product[i]
            size += residual[i] ** 2 / system[i, i]
        if not size > enough:
            return
        for i in range(n):
            direction[i] = residual[i] / system[i, i] + size / before * direction[i]
