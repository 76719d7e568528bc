"""The SVMs behind a model's outputs, and the rows that each is solved on."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data import sampling
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.subset import RowSubset, SubsetStatistics
from kmdr_service.model.model import Task
from kmdr_service.model.one_vs_one import class_pairs
from kmdr_service.training.labels import class_weights
from kmdr_service.training.params import Params

_MANY_CLASSES = 20


def is_nu(task: Task, params: Params) -> bool:
    """Whether the QP has two sums. One class has a nu too, but only one."""
    return params.formulation == "nu" and task != "one_class"


@dataclass(frozen=True, eq=False)
class Problem:
    """The SVM behind one output of a model, and the draws that it is solved on: all its rows once, or sub-samples."""

    task: Task
    params: Params
    subset: RowSubset
    output: int
    strata: tuple[int, ...]  # the negative and the positive class, or (0,)
    counts: tuple[int, ...]  # rows that a draw takes from each
    costs: tuple[float, ...]  # the box of a row of weight 1 in each
    members: int  # the number of draws
    variables: int
    target_offset: float  # regression solves for (y - offset) / unit
    target_unit: float

    @property
    def subset_size(self) -> int:
        return int(sum(self.subset.sizes[stratum] for stratum in self.strata))

    def draw(self, dataset: Dataset, members: range) -> Array:
        """(members, rows): the row numbers of these draws, stratum by stratum."""
        parts = []
        for stratum, count in zip(self.strata, self.counts, strict=True):
            key = (sampling.MEMBERS, self.params.random_state or 0, self.output, stratum)
            ranks = sampling.draw_ranks(key, members, int(self.subset.sizes[stratum]), count)
            parts.append(self.subset.locate(dataset, stratum, ranks))
        return np.concatenate(parts, axis=1)


@dataclass(frozen=True, eq=False)
class Problems:
    """Problems as arrays with a row for each, since a thousand classes have half a million."""

    task: Task
    params: Params
    subset: RowSubset
    outputs: Array
    strata: Array
    counts: Array
    costs: Floats
    tol: float
    target_offset: float = 0.0
    target_unit: float = 1.0

    @cached_property
    def sizes(self) -> Array:
        """The rows that each may draw from."""
        return _row_sums(self.subset.sizes[self.strata])

    @cached_property
    def is_exact(self) -> Array:
        is_exact: Array = _row_sums(self.counts) == self.sizes
        return is_exact

    @cached_property
    def variables(self) -> Array:
        has_twins = self.params.epsilon or is_nu(self.task, self.params)
        variables: Array = _row_sums(self.counts) * (2 if self.task == "regression" and has_twins else 1)
        return variables

    @property
    def are_plainly_exact(self) -> bool:
        """Whether no sub-sample was asked for, or none would leave a row out."""
        is_small = len(self) == 1 or self.sizes.max() <= self.params.subsample_size
        return bool(self.is_exact.all() and (self.params.refine or is_small))

    def __len__(self) -> int:
        return len(self.outputs)

    def __getitem__(self, number: int) -> Problem:
        strata, counts, costs = (tuple(part[number].tolist()) for part in (self.strata, self.counts, self.costs))
        draws = (1 if self.is_exact[number] else self.params.n_subsamples, int(self.variables[number]))
        shared, target = (self.task, self.params, self.subset), (self.target_offset, self.target_unit)
        return Problem(*shared, int(self.outputs[number]), strata, counts, costs, *draws, *target)

    def __iter__(self) -> Iterator[Problem]:
        return map(self.__getitem__, range(len(self)))

    def take(self, which: Array | slice) -> "Problems":
        arrays = {name: getattr(self, name)[which] for name in ("outputs", "strata", "counts", "costs")}
        return dataclasses.replace(self, **arrays)

    def whole_on(self, subset: RowSubset) -> "Problems":
        """With the same costs, on all the rows of another subset."""
        return dataclasses.replace(self, subset=subset, counts=subset.sizes[self.strata])


def problems_for(task: Task, params: Params, statistics: SubsetStatistics) -> Problems:
    """A problem for each output of the model."""
    subset = statistics.subset
    if task == "classification":
        return _pairs(params, statistics)
    # The mean rule sets one class's threshold from rows that a member did not draw, so it needs twice m rows.
    counts = _drawn(params, subset.sizes, room=2 if task == "one_class" else 1)
    offset, unit = 0.0, 1.0
    if task == "regression" and params.scaling:
        offset, unit = float(statistics.target.mean[0]), float(np.sqrt(statistics.target.variance[0])) or 1.0
    costs = np.array([[params.C if task == "regression" else 1.0]])
    tol = params.tol * min(params.nu * int(counts[0]), 1.0)
    if task == "regression":
        tol = _target_tol(params, float(np.sqrt(statistics.target.variance[0])) / unit)
    first = np.zeros(1, np.int64)
    return Problems(task, params, subset, first, first[None], counts[None], costs, tol, offset, unit)


def _pairs(params: Params, statistics: SubsetStatistics) -> Problems:
    subset = statistics.subset
    weights = class_weights(params, np.asarray(statistics.dataset.classes), subset.sizes)
    strata = np.column_stack(class_pairs(len(weights)))
    counts, costs = subset.sizes[strata], (1.0 if params.formulation == "nu" else params.C) * weights[strata]
    # One solve on sqrt(k) m rows takes as many kernel values as k members. Many classes cannot afford more than that.
    room = params.n_subsamples**0.5
    room = room if len(weights) > _MANY_CLASSES else min(room, 2) if len(weights) > 2 else 1
    totals = _row_sums(counts)
    sampled, size = _drawn(params, totals, room) < totals, params.subsample_size
    sizes = counts[sampled]
    if params.class_weight is None:
        counts[sampled] = _apportion(size, sizes, sizes)
    elif len(sizes):
        # Draw classes in proportion to their weight, then scale the costs so that each keeps its share of the loss.
        counts[sampled] = _apportion(size, (weights * statistics.class_weights)[strata[sampled]], sizes)
        costs[sampled] = costs[sampled] * (sizes / totals[sampled, None]) / (counts[sampled] / size)
    return Problems("classification", params, subset, np.arange(len(strata)), strata, counts, costs, params.tol)


def _row_sums(counts: Array) -> Array:
    """NumPy's `sum` is slow along an axis of two."""
    sums: Array = np.einsum("ij->i", counts)
    return sums


def _apportion(total: int, shares: Array, sizes: Array) -> Array:
    """Split a sub-sample between each two classes by their shares, with at least one row and at most all of each."""
    first = np.rint(total * shares[:, 0] / shares.sum(axis=1)).astype(np.int64)
    first = np.minimum(np.maximum(first, np.maximum(total - sizes[:, 1], 1)), np.minimum(sizes[:, 0], total - 1))
    return np.column_stack([first, total - first])


def _target_tol(params: Params, deviation: float) -> float:
    """`tol` is in the target's units, so on a tiny target a constant would pass for solved."""
    if deviation >= params.tol or not deviation:
        return min(params.tol, deviation / 50 or params.tol)
    return 1e-3 * deviation * max(min(1.0, deviation / params.C), 1e-8)  # the duality gap grows with C x tol


def _drawn(params: Params, sizes: Array, room: float) -> Array:
    """The rows in a draw from so many: all, if they are at most `room` times m."""
    return np.where(params.refine | (sizes <= room * params.subsample_size), sizes, params.subsample_size)
