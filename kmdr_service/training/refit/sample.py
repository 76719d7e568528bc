"""A sample of the rows that stands for them all where an estimate will do: in the Hessian and the line search."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.hessian import TILE_ROWS, Hessian, new_hessian
from kmdr_service.backends.protocol import DeviceRows
from kmdr_service.backends.sparse.matrix import starts_of
from kmdr_service.data.chunks import Chunk
from kmdr_service.errors import InvalidInput
from kmdr_service.training.refit.loss import derivatives
from kmdr_service.training.refit.objective import Basis, Part

_ROWS_A_VECTOR, _LEAST_ROWS = 4, 512  # in a Hessian; more save a pass in ten, and cost more than that
_NEGLIGIBLE = 1e-9
_JITTERS = (0.0, 1e-15, 1e-13, 1e-10, 1e-6, 1e-3)  # of the diagonal, added in turn until there is a Cholesky factor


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
        self._basis, self.parts, own_costs = basis, list[Part](), 0.0
        for part in parts:
            costs = part.costs_in(basis.stage)
            stands_for = sample.stands_for if part.places is None else sample.stands_for[part.places]
            self.parts.append(dataclasses.replace(part, costs=costs * stands_for, held_out=part.held_out[:0]))
            own_costs += float(costs.sum())
        self._own_share = own_costs / sum(float(part.costs.sum()) for part in self.parts)
        self.probe = Probe.of(basis, [self._thinned(part, sample.probe_rows // len(parts)) for part in self.parts])

    def _thinned(self, part: Part, most: int) -> Part:
        """A rare class has as much say in the loss as a common one, so it gets as many rows."""
        importance = part.costs
        if len(importance) <= most:
            return part
        if not self._basis.objective.loss.is_regression:
            positive = importance * (part.targets > 0)
            importance = positive / positive.sum() + (importance - positive) / ((importance - positive).sum() or 1)
        places, factors = thin(importance, most)
        return part.some(places, part.costs[places] * factors)

    def hessians(self, outputs: Array, points: Floats, check: Callable[[], None]) -> list[Hessian]:
        """These outputs' Hessians, factorised. At zero every row counts as curved, so a first step is least squares."""
        layout, width, parts = self._basis.layout, self._basis.objective.loss.width, self.parts
        curvatures = {it: self._curvatures(parts[it], points) for it in np.unique(layout.parts_of[outputs]).tolist()}
        is_zero, hessians = layout.dots(points, points) == 0, []
        for output in outputs.tolist():
            own = [parts[it] for it in layout.parts_of[output]]
            weights = [curvatures[it.number][layout.outputs_of[it.number].searchsorted(output)] for it in own]
            weights = [it.costs / width for it in own] if is_zero[output] else weights
            hessians.append(self._hessian(output, own, weights, check))
        return hessians

    def _curvatures(self, part: Part, point: Floats) -> Floats:
        """(the part's outputs, its rows): cost times the loss's second derivative."""
        basis = self._basis
        targets = np.outer(basis.layout.signs[part.number], part.targets)
        found = derivatives(basis.objective.loss, basis.scores(part, point).ravel(), targets.ravel())[1]
        curvatures: Floats = found.reshape(targets.shape) * part.costs
        return curvatures

    def _hessian(self, output: int, parts: list[Part], weights: list[Floats], check: Callable[[], None]) -> Hessian:
        basis, objective = self._basis, self._basis.objective
        numbers, joined = basis.layout.vectors_of(output), np.concatenate(weights)
        vectors, precise_vectors = basis.vectors.take(numbers), basis.precise_vectors.take(numbers)
        places, factors = thin(joined, max(_ROWS_A_VECTOR * len(numbers), _LEAST_ROWS))
        chosen, first, terms = joined[places] * factors, 0, list[tuple[DeviceRows, Array, Floats]]()
        for part, own in zip(parts, weights, strict=True):
            is_own = (first <= places) & (places < first + len(own))
            terms.append((part.rows, places[is_own] - first, chosen[is_own]))
            first += len(own)
        # A narrow kernel's vector may have no sampled row near it. So the vectors stand in for the missed rows.
        missed = (chosen - self._own_share * joined[places]).sum() / max(len(chosen), 1)
        if missed > _NEGLIGIBLE * chosen.max(initial=0):
            terms.append((vectors, np.arange(len(numbers)), np.full(len(numbers), missed)))
        # Without a curved row the intercept has no curvature, and is lent that of one.
        lent = 0.0 if len(chosen) else 1 / objective.loss.width
        diagonal = np.append(np.full(len(numbers), objective.strength * objective.ridge), lent)
        for jitter in _JITTERS:
            hessian = new_hessian(basis.backend, precise_vectors, objective.strength)
            for rows, places, weight in terms:
                for first in range(0, len(places), TILE_ROWS):
                    check()
                    tile = slice(first, first + TILE_ROWS)
                    hessian.add_rows(rows.take(places[tile]), vectors, weight[tile])
            if hessian.factorise(diagonal, jitter):
                return hessian
            del hessian  # two may not fit
        raise overflow(objective.transform.kernel.name)


def overflow(kernel: str) -> InvalidInput:
    return InvalidInput(
        f"the {kernel} kernel overflows while `max_vectors` is fitted: set scaling, or lower C or gamma"
    )
