"""One fold of the search: its rows, its QPs, and the slopes of its decision function."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.kernels import InputTransform, Kernel
from kmdr_service.backends.protocol import Backend, Groups
from kmdr_service.backends.voting import classes_behind
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.data.subset import RowSubset, SubsetStatistics
from kmdr_service.model.model import Task
from kmdr_service.model.one_vs_one import class_pairs
from kmdr_service.solver.gradient import gradients
from kmdr_service.solver.kernel_matrix import KernelMatrix, fast_limit_for
from kmdr_service.training.model_selection.posed import Posed, Solved
from kmdr_service.training.params import Params
from kmdr_service.training.problems import problems_for
from kmdr_service.training.rules import Rules


@dataclass(eq=False)
class Fold:
    """Scaled features: the training rows, and then those that are scored."""

    backend: Backend
    task: Task
    X: Array
    y: Array
    train: Chunk  # without features; y is the number of the class, or the target in the units of C and epsilon
    centre: Floats
    _posed: dict[float, Posed] = dataclasses.field(default_factory=dict)

    @property
    def scored(self) -> Array:
        return np.arange(len(self.train), len(self.X))

    @cached_property
    def _statistics(self) -> SubsetStatistics:
        dataset = MemoryDataset(self.train)
        return SubsetStatistics(dataset, RowSubset.of(dataset, self.task == "classification"))

    def posed(self, C: float, epsilon: float, start: Solved | None) -> Posed:
        if epsilon not in self._posed:
            problems = problems_for(self.task, Params(epsilon=epsilon, refine=True), self._statistics)
            self._posed[epsilon] = Posed.of(problems, self._statistics.dataset, self.train, self.backend.block_limit)
        return self._posed[epsilon].at(C, start)

    def kernel_matrix(self, kernel: Kernel, weights: Floats, tol: float, C: float) -> KernelMatrix:
        transform = InputTransform(kernel, self.centre, weights * kernel.input_factor)
        matrix = KernelMatrix(
            self.backend, self.X, transform, fast_limit_for(tol, C * float(np.asarray(self.train.weights).max()))
        )
        matrix.check_range()
        return matrix

    def squared_slopes(self, transform: InputTransform, solved: Solved, rows: int) -> Floats:
        """For each feature, the mean of (df/dx)² over about so many training rows. A pair counts at its own rows."""
        rules, queries = solved.rules(), np.arange(0, len(self.train), math.ceil(len(self.train) / rows))
        total = np.zeros(self.X.shape[1])
        for _, groups, own in self.by_class(rules, queries):
            total += (gradients(self.backend, transform, self.X, groups, self.X[own]) ** 2).sum(axis=(0, 2))
        return total / len(queries)

    def by_class(self, rules: Rules, rows: Array) -> Iterator[tuple[Array, Groups, Array]]:
        """Some outputs, their vectors, and those of `rows` that they concern: all at once, or class by class."""
        ends, parts = np.cumsum(rules.counts), [(np.zeros(1, np.intp), rows)]
        if len(ends) > 1:
            first, second = class_pairs(n_classes := classes_behind(len(ends)))
            parts = [
                (np.flatnonzero((first == it) | (second == it)), rows[self.y[rows] == it]) for it in range(n_classes)
            ]
        for outputs, own in parts:
            used = np.concatenate([np.arange(ends[i] - rules.counts[i], ends[i]) for i in outputs])
            if len(own) and len(used):
                starts = np.cumsum([0, *rules.counts[outputs]])
                yield outputs, Groups(starts, rules.rows[used], rules.coefficients[None, used]), own
