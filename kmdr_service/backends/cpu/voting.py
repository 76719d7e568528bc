"""Voting among hundreds of small classes. Their pairs' outputs would take longer to store than to compute."""

from collections.abc import Callable

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.expansion import CpuExpansion
from kmdr_service.backends.cpu.rows import CpuRows, aligned
from kmdr_service.backends.cpu.simd import WIDTH, accumulate, filled, fma, load, store, where_above
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.voting import HostPairOutputs, pair_of
from kmdr_service.runtime.jit import compiled, read_only
from kmdr_service.runtime.threads import spread

_LEAST_CLASSES = 32
_MOST_VECTORS = 64  # a class; with more, a matrix product weighs them faster
_STORED_OUTPUT_COST = 160  # in terms of a product
_CLASSES_TOGETHER = 8  # which share a rival's kernel values while those are in the cache


def suits_voting(rows: CpuRows, groups: Groups) -> bool:
    """Whether the groups are classes whose pairs cost more than their kernel values, which may be needed twice."""
    classes, vectors = len(groups), len(groups.indices)
    if classes < _LEAST_CLASSES or len(groups.coefficients) != classes - 1 or vectors > _MOST_VECTORS * classes:
        return False
    return vectors * (rows.entries_a_row + 100) < classes**2 / 2 * _STORED_OUTPUT_COST


class CpuVotingExpansion(CpuExpansion):
    def __init__(self, rows: CpuRows, groups: Groups) -> None:
        super().__init__(rows, groups)
        count = len(groups.indices)
        self._values = CpuExpansion(rows, Groups(np.arange(count + 1), groups.indices, np.ones((1, count))))

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._values.nbytes

    def pair_outputs(self, queries: CpuRows, intercepts: Floats) -> "CpuPairOutputs":
        return CpuPairOutputs(self, queries, read_only(intercepts))

    def vote(self, block: CpuRows, intercepts: Floats, keeps_outputs: bool) -> tuple[Floats, Array]:
        """For at most WIDTH queries: their scores and, if wanted, the (pairs, queries) outputs."""
        dtype, count = block.X.dtype, len(block)
        values = aligned((len(self._vectors), WIDTH), dtype)
        values[:, :count], values[:, count:] = self._values.evaluate(block)[:, 0], 0
        outputs = aligned((len(intercepts) * keeps_outputs, WIDTH), dtype)
        votes, confidence = _vote(values, self._starts, self._coefficients, intercepts, outputs)
        with np.errstate(invalid="ignore"):  # the caller names a row that overflows
            scores = votes + confidence / (3 * (abs(confidence) + 1))
        return scores[:, :count].T, outputs[:, :count]


class CpuPairOutputs:
    """Each answer is worked out when it is asked for, a block of queries at a time."""

    def __init__(self, expansion: CpuVotingExpansion, queries: CpuRows, intercepts: Floats) -> None:
        self._expansion, self._queries, self._intercepts = expansion, queries, intercepts

    def all(self) -> Floats:
        return self._by_block(lambda outputs, _: outputs.all())

    def scores(self) -> Floats:
        return self._by_block(None)

    def own(self, truth: Array) -> Floats:
        return self._by_block(lambda outputs, rows: outputs.own(truth[rows]))

    def probabilities(self, sigmoids: Floats) -> Floats:
        return self._by_block(lambda outputs, _: outputs.probabilities(sigmoids))

    def _by_block(self, answer: Callable[[HostPairOutputs, Array], Floats] | None) -> Floats:
        count, parts = len(self._queries), dict[int, Floats]()

        def work(first: int, stop: int) -> None:
            for block in range(first, stop):
                rows = np.arange(block * WIDTH, min((block + 1) * WIDTH, count))
                scores, outputs = self._expansion.vote(self._queries.take(rows), self._intercepts, bool(answer))
                parts[block] = answer(HostPairOutputs(outputs), rows) if answer else scores

        blocks = -(-count // WIDTH) or 1
        if answer:  # one block's outputs fill the working memory of a prediction, and `answer` takes threads itself
            work(0, blocks)
        else:
            spread(work, blocks, WIDTH * len(self._intercepts))
        return np.concatenate([parts[block] for block in range(blocks)])


@compiled
def _vote(
    values: Array, starts: Array, coefficients: Array, intercepts: Floats, outputs: Array
) -> tuple[Array, Floats]:
    """From kernel values (vectors, WIDTH) to votes and summed outputs (classes, WIDTH). `outputs` may be empty."""
    classes = len(starts) - 1
    votes, confidence = np.zeros((classes, WIDTH), values.dtype), np.zeros((classes, WIDTH))
    for first in range(0, classes, _CLASSES_TOGETHER):
        for rival in range(first + 1, classes):
            for own in range(first, min(first + _CLASSES_TOGETHER, rival)):
                pair, output = pair_of(own, rival, classes), filled(values, 0.0)
                for vector in range(starts[own], starts[own + 1]):
                    output = fma(load(values, vector * WIDTH), coefficients[rival - 1, vector], output)
                for vector in range(starts[rival], starts[rival + 1]):
                    output = fma(load(values, vector * WIDTH), coefficients[own, vector], output)
                output = output + intercepts[pair]
                if len(outputs):
                    store(outputs, pair * WIDTH, output)
                wins = where_above(output, 0.0, 1.0)
                store(votes, own * WIDTH, load(votes, own * WIDTH) + wins)
                store(votes, rival * WIDTH, load(votes, rival * WIDTH) + (1.0 - wins))
                accumulate(confidence, own * WIDTH, output)
                accumulate(confidence, rival * WIDTH, 0.0 - output)
    return votes, confidence
