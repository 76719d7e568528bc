"""A sample of the rows that stands for them all where an estimate will do: in the Hessian and the line search."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.sparse.matrix import starts_of
from kmdr_service.data.chunks import Chunk
from kmdr_service.training.refit.loss import Loss
from kmdr_service.training.refit.objective import Basis, Part


class Sample(NamedTuple):
    rows: Chunk
    stands_for: Floats  # so many rows of the data
    is_held_out: Array
    probe_rows: int  # how many of them the line search may use


def thin(importance: Floats, most: int) -> tuple[Array, Floats]:
    """Up to about `most` evenly spread places, in proportion to their importance, and how many each stands for."""
    places = np.flatnonzero(importance)
    if len(places) <= most:
        return places, np.ones(len(places))
    chances = np.minimum(importance[places] * (most / importance.sum()), 1)
    chosen = np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0) > 0
    return places[chosen], 1 / chances[chosen]


@dataclass(frozen=True, eq=False)
class Probe:
    """A few of the sampled rows, with an entry for each of a row's outputs. Entries lie output after output."""

    basis: Basis
    parts: list[Part]
    order: Array  # from the parts' (outputs, rows) to the entries
    starts: Array
    targets: Floats
    costs: Floats

    @classmethod
    def of(cls, basis: Basis, parts: list[Part]) -> "Probe":
        layout = basis.layout
        outputs = np.concatenate([np.repeat(layout.outputs_of[it.number], len(it.rows)) for it in parts])
        targets = np.concatenate([np.outer(layout.signs[it.number], it.targets).ravel() for it in parts])
        costs = np.concatenate([np.tile(it.costs, layout.signs.shape[1]) for it in parts])
        order = np.argsort(outputs, kind="stable")
        return cls(basis, parts, order, starts_of(np.bincount(outputs)), targets[order], costs[order])

    def scores(self, point: Floats) -> Floats:
        return np.concatenate([self.basis.scores(part, point).ravel() for part in self.parts])[self.order]

    def totals(self, values: Floats) -> Floats:
        """For each output, an estimate of the sum over all its rows of cost times value."""
        return np.add.reduceat(self.costs * values, self.starts[:-1])

    def spreads(self, scores: Floats) -> Floats:
        """The standard deviation of each output."""
        total = self.totals(np.ones(len(scores)))
        deviations = scores - np.repeat(self.totals(scores) / total, np.diff(self.starts))
        return np.sqrt(self.totals(deviations**2) / total)


class LoadedSample:
    """A sample on a device, for one stage. A row's cost includes those of the rows that it stands for."""

    def __init__(self, basis: Basis, sample: Sample, parts: list[Part]) -> None:
        self._basis, self._sample, self._parts = basis, sample, parts

    def weighed(self, has_held_out: bool) -> tuple[list[Part], float]:
        """Its parts, and their rows' own share of those costs."""
        parts, stands_for, own_costs = [], self._sample.stands_for, 0.0
        for part in self._parts:
            costs = part.costs_with(has_held_out)
            own_costs += float(costs.sum())
            costs = costs * (stands_for if part.places is None else stands_for[part.places])
            parts.append(dataclasses.replace(part, costs=costs, held_out=part.held_out[:0]))
        return parts, own_costs / sum(float(part.costs.sum()) for part in parts)

    @cached_property
    def probe(self) -> Probe:
        return Probe.of(self._basis, self.some(self._sample.probe_rows))

    def some(self, rows: int) -> list[Part]:
        """About so many, or as many as the probe has."""
        parts, rows = self.weighed(self._basis.stage.has_all_rows)[0], max(rows, self._sample.probe_rows)
        return [thinned(part, rows // len(parts), self._basis.objective.loss) for part in parts]

    @property
    def held_out(self) -> list[Part]:
        return [part.some(part.held_out, part.costs[part.held_out]) for part in self._parts if len(part.held_out)]


def thinned(part: Part, most: int, loss: Loss) -> Part:
    """A rare class has as much say in the loss as a common one, so it gets as many rows."""
    importance = part.costs
    if len(importance) <= most:
        return part
    if not loss.is_regression:
        positive = importance * (part.targets > 0)
        importance = positive / positive.sum() + (importance - positive) / ((importance - positive).sum() or 1)
    places, factors = thin(importance, most)
    return part.some(places, part.costs[places] * factors)
