"""A sample of the rows that stands for them all where an estimate will do: in the Hessian and the line search."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.sparse.matrix import starts_of
from kmdr_service.data.chunks import Chunk
from kmdr_service.runtime.jit import compiled
from kmdr_service.training.refit.loss import Loss
from kmdr_service.training.refit.objective import Basis, Part


class Sample(NamedTuple):
    rows: Chunk
    stands_for: Floats  # so many rows of the data
    is_held_out: Array
    probe_rows: int  # how many of them the line search may use


@compiled
def thin(importance: Floats, most: int) -> tuple[Array, Floats]:
    """Up to about `most` evenly spread places, in proportion to their importance, and how many each stands for."""
    candidates, total = 0, 0.0
    for value in importance:
        candidates, total = candidates + (value != 0), total + value
    places, factors, count, owed = np.empty(candidates, np.int64), np.empty(candidates), 0, 0.5
    for i, value in enumerate(importance):
        if value:
            chance = min(value * (most / total), 1.0) if candidates > most else 1.0
            owed += chance
            if owed >= 1:
                places[count], factors[count], count, owed = i, 1 / chance, count + 1, owed - 1
    return places[:count].copy(), factors[:count].copy()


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
    """A sample on a device, for all stages. A row's cost includes those of the rows that it stands for."""

    def __init__(self, sample: Sample, parts: list[Part], loss: Loss) -> None:
        self._sample, self._parts, self._loss = sample, parts, loss
        self._weighed: dict[bool, tuple[list[Part], float]] = {}
        self._probed: dict[bool, list[Part]] = {}

    def weighed(self, has_held_out: bool) -> tuple[list[Part], float]:
        """Its parts, and their rows' own share of those costs."""
        if has_held_out not in self._weighed:
            parts, stands_for, own_costs = [], self._sample.stands_for, 0.0
            for part in self._parts:
                costs = part.costs_with(has_held_out)
                own_costs += float(costs.sum())
                costs = costs * (stands_for if part.places is None else stands_for[part.places])
                parts.append(dataclasses.replace(part, costs=costs, held_out=part.held_out[:0]))
            self._weighed[has_held_out] = parts, own_costs / sum(float(part.costs.sum()) for part in parts)
        return self._weighed[has_held_out]

    def probed(self, has_held_out: bool) -> list[Part]:
        if has_held_out not in self._probed:  # and the other stages' rows make room
            self._probed = {has_held_out: self._thinned(self._sample.probe_rows, has_held_out)}
        return self._probed[has_held_out]

    def some(self, rows: int, has_held_out: bool) -> list[Part]:
        """About so many, or as many as the probe has."""
        return self._thinned(rows, has_held_out) if rows > self._sample.probe_rows else self.probed(has_held_out)

    def _thinned(self, rows: int, has_held_out: bool) -> list[Part]:
        parts = self.weighed(has_held_out)[0]
        return [thinned(part, rows // len(parts), self._loss) for part in parts]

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
