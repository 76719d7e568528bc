"""What a refit minimises, and its share from some rows. For each output, over the vectors z_j:

    strength * w.(K_zz + ridge I).w / 2 + sum_i cost_i loss(f(x_i), y_i)        f(x) = sum_j w_j K(z_j, x) + b

It is the SVM's primal objective divided by the rows' mean C, so that costs are near 1 and their sums safe in float32.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.kernels import InputTransform
from kmdr_service.backends.protocol import Backend, DeviceRows, Groups
from kmdr_service.data.chunks import Chunk, label_codes, take_rows
from kmdr_service.preprocessing.preparation import Preparation
from kmdr_service.training.refit.fused import can_fuse, fused_sums
from kmdr_service.training.refit.layout import Layout
from kmdr_service.training.refit.loss import Loss, to_slopes


class Stage(NamedTuple):
    """One minimisation. The last has all the vectors, and the rows that were held out to score the others."""

    vectors: int
    has_all_rows: bool


@dataclass(frozen=True, eq=False)
class Objective:
    loss: Loss
    strength: float
    ridge: float
    preparation: Preparation
    transform: InputTransform
    precise: bool
    vectors: Any  # prepared rows, by class
    strata: Array  # of each vector: its class, or 0
    ranks: Array  # of each vector; a stage of n vectors takes those under n
    classes: Array | None
    class_costs: Floats  # of a row of weight 1; a regression has one
    target_offset: float  # a regression is fitted to (y - offset) / unit
    target_unit: float

    @property
    def parts(self) -> int:
        return len(self.class_costs) if len(self.class_costs) > 2 else 1

    def layout(self, stage: Stage) -> Layout:
        strata = self.strata[self.ranks < stage.vectors]
        return Layout(np.bincount(strata, minlength=self.parts) if self.parts > 1 else np.array([len(strata)]))

    def grown(self, point: Floats, before: Stage, after: Stage) -> Floats:
        """The same functions, as a point of a stage that has more vectors."""
        small, large = self.layout(before), self.layout(after)
        grown = np.zeros(len(large))
        grown[large.places[:, self.ranks[self.ranks < after.vectors] < before.vectors]] = point[small.places]
        grown[large.intercepts] = point[small.intercepts]
        return grown


@dataclass(frozen=True, eq=False)
class Part:
    """Rows on a device that share their outputs: those of one class, or with a single output any."""

    number: int
    places: Array | None  # among the rows that it was made from; None for all
    rows: DeviceRows
    targets: Array  # (rows,), to be multiplied by an output's sign
    costs: Floats
    held_out: Array  # the rows that count only in the last stage

    @classmethod
    def all_of(cls, backend: Backend, objective: Objective, chunk: Chunk, is_held_out: Array) -> list["Part"]:
        X, y = objective.preparation.apply(chunk.X), np.asarray(chunk.y)
        targets: Array
        if objective.classes is None:
            targets = (y.astype(np.float64) - objective.target_offset) / objective.target_unit
            costs = np.full(len(y), objective.class_costs[0])
        else:
            strata = label_codes(objective.classes, y)
            targets = np.ones(len(y), np.int8) if objective.parts > 1 else 2 * strata.astype(np.int8) - 1
            is_even = not np.ptp(objective.class_costs)
            costs = np.full(len(y), objective.class_costs[0]) if is_even else objective.class_costs[strata]
        costs = costs if chunk.weights is None else costs * chunk.weights

        def part(number: int, places: Array | None) -> Part:
            own = slice(None) if places is None else places
            rows = backend.load(X if places is None else take_rows(X, places), objective.transform, objective.precise)
            return cls(number, places, rows, targets[own], costs[own], np.flatnonzero(is_held_out[own]))

        if objective.parts == 1:
            return [part(0, None)]
        by_class = np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1])
        return [part(number, places) for number, places in enumerate(by_class) if len(places)]

    def costs_with(self, has_held_out: bool) -> Floats:
        if has_held_out or not len(self.held_out):
            return self.costs
        costs = self.costs.copy()
        costs[self.held_out] = 0
        return costs

    def some(self, places: Array, costs: Floats) -> "Part":
        """Only these of its rows, at these costs."""
        return dataclasses.replace(
            self,
            places=None,
            rows=self.rows.take(places),
            targets=self.targets[places],
            costs=costs,
            held_out=places[:0],
        )


class Basis:
    """A stage's vectors on a device."""

    def __init__(self, backend: Backend, objective: Objective, stage: Stage) -> None:
        self.backend, self.objective, self.stage, self.layout = backend, objective, stage, objective.layout(stage)
        self._X = take_rows(objective.vectors, np.flatnonzero(objective.ranks < stage.vectors))
        self.vectors = backend.load(self._X, objective.transform, objective.precise)

    @cached_property
    def precise_vectors(self) -> DeviceRows:
        """In float32 their kernel matrix would not be positive definite, and the objective would have no minimum."""
        return self.backend.load(self._X, self.objective.transform, precise=True)

    def sums(self, part: Part, point: Floats) -> Floats:
        """(the part's outputs, its rows): the scores without their intercepts."""
        expansion = self.backend.expansion(self.vectors, self.layout.groups(part.number, point))
        return np.ascontiguousarray(expansion.evaluate(part.rows)[:, 0])

    def scores(self, part: Part, point: Floats) -> Floats:
        layout = self.layout
        return self.sums(part, point) + point[layout.intercepts[layout.outputs_of[part.number]], None]

    def loss_and_gradient(self, parts: Sequence[Part], point: Floats) -> Floats:
        """Each output's loss on these rows, followed by its gradient. That is two kernel sums for each part."""
        layout = self.layout
        total = np.zeros(layout.outputs + len(layout))
        losses, gradient = total[: layout.outputs], total[layout.outputs :]
        for part in parts:
            costs = part.costs_with(self.stage.has_all_rows)
            if layout.outputs == 1 and can_fuse(self.vectors):
                total += fused_sums(self.objective.loss, self.vectors, point, part.rows, part.targets, costs)
                continue
            outputs, signs = layout.outputs_of[part.number], layout.signs[part.number]
            intercepts, sums = point[layout.intercepts[outputs]], self.sums(part, point)
            totals, rows = to_slopes(self.objective.loss, sums, intercepts, signs, part.targets, costs)
            losses[outputs] += totals[0]
            if len(rows):
                groups = Groups(np.array([0, len(rows)]), rows, np.ascontiguousarray(sums[:, : len(rows)]))
                at_vectors = self.backend.expansion(part.rows, groups).evaluate(self.vectors)[0]
                places, vectors, counts = layout.terms(part.number)
                gradient[places] += at_vectors[np.repeat(np.arange(len(outputs)), counts), vectors]
                gradient[layout.intercepts[outputs]] += totals[1]
        return total

    def regulariser_gradient(self, point: Floats) -> Floats:
        layout, vectors, product = self.layout, self.precise_vectors, np.zeros(len(point))
        for part in range(len(layout.sizes)):
            own = np.arange(*layout.part_starts[part : part + 2])
            sums = self.backend.expansion(vectors, layout.groups(part, point)).evaluate(vectors.take(own))[:, 0]
            product[layout.places[:, own]] = sums + self.objective.ridge * point[layout.places[:, own]]
        return self.objective.strength * product
