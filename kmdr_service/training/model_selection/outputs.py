"""The outputs of rules that never become a model, at rows of their own kernel matrix."""

from collections.abc import Callable

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.voting import PairOutputs, pair_outputs
from kmdr_service.model.one_vs_one import later_class_sign, pair_groups
from kmdr_service.model.predictor import tile_rows
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.training.rules import Rules


def outputs_at(kernel: KernelMatrix, rules: Rules, rows: Array) -> Floats:
    """(rows, outputs), signed as a model's are."""
    if len(rules) > 1:
        return PairsAt(kernel, rules, rows).all()
    kernel = kernel.for_scores()
    expansion = kernel.backend.expansion(kernel.rows, Groups.single(rules.rows, rules.coefficients))
    outputs: Floats = expansion.evaluate(kernel.rows.take(rows))[0].T + rules.intercepts
    return outputs


class PairsAt:
    """`PairOutputs`, computed a tile at a time whenever they are asked for."""

    def __init__(self, kernel: KernelMatrix, rules: Rules, rows: Array) -> None:
        kernel, (support, dual_coef, sizes) = kernel.for_scores(), rules.by_class(len(kernel.rows))
        groups = pair_groups(Groups(np.cumsum([0, *sizes]), support, dual_coef), kernel.transform.row_values)
        self._kernel, self._rows, self._expansion = kernel, rows, kernel.backend.expansion(kernel.rows, groups)
        self._intercepts = later_class_sign(len(rules)) * rules.intercepts_in_order

    def _joined(self, part: Callable[[PairOutputs, slice], Floats]) -> Floats:
        step = tile_rows(self._expansion, 0, len(self._intercepts))
        parts = []
        for tile in (slice(first, first + step) for first in range(0, len(self._rows), step)):
            queries = self._kernel.rows.take(self._rows[tile])
            parts.append(part(pair_outputs(self._expansion, queries, self._intercepts), tile))
        return np.concatenate(parts)

    def all(self) -> Floats:
        return self._joined(lambda pairs, _: pairs.all())

    def scores(self) -> Floats:
        return self._joined(lambda pairs, _: pairs.scores())

    def own(self, truth: Array) -> Floats:
        return self._joined(lambda pairs, tile: pairs.own(truth[tile]))

    def probabilities(self, sigmoids: Floats) -> Floats:
        return self._joined(lambda pairs, _: pairs.probabilities(sigmoids))
