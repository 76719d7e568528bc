"""Each output's Hessian, estimated from sampled rows in the rounded part of the loss, and factorised."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.hessian import HostMatrix, weighted_design
from kmdr_service.backends.hessian import TILE_ROWS, Factorable, kernel_columns, new_hessian
from kmdr_service.backends.protocol import DeviceRows
from kmdr_service.errors import InvalidInput
from kmdr_service.training.refit.loss import derivatives
from kmdr_service.training.refit.objective import Basis, Part
from kmdr_service.training.refit.sample import thin, thinned

_ROWS_A_VECTOR, _LEAST_ROWS, _AMPLE_ROWS = 4, 512, 4096
_ROW_COST, _VECTOR_COST = 8, 1 / 16  # in rows of a pass: about four times what a row of a Hessian takes
_FIRST_LOOK = 4  # times as many rows as are wanted
_NEGLIGIBLE = 1e-9
_JITTERS = (0.0, 1e-15, 1e-13, 1e-10, 1e-6, 1e-3)  # of the diagonal, added in turn until there is a Cholesky factor
_SMALL, _MOST_SMALL_VECTORS = 128, 8192  # of a pair of classes, and of them all, for matrices in the host's memory


class _Recipe(NamedTuple):
    """Of one Hessian."""

    rows: dict[int, tuple[Array, Floats]]  # for each part, places among its rows and their weights
    missed: float  # the weight of each vector as a row. A narrow kernel's may have no sampled row near it


class HessianMaker:
    def __init__(self, basis: Basis, parts: list[Part], own_share: float, check: Callable[[], None]) -> None:
        """`parts` and `own_share` are from `LoadedSample.weighed`."""
        self._basis, self._parts, self._own_share, self._check = basis, parts, own_share, check

    def make(self, outputs: Array, point: Floats) -> dict[int, Factorable]:
        layout = self._basis.layout
        recipes = self._recipes(outputs, point)
        has_small = layout.outputs > 1 and layout.sizes.sum() <= _MOST_SMALL_VECTORS
        small = {it: recipes.pop(it) for it in outputs.tolist() if has_small and len(layout.vectors_of(it)) <= _SMALL}
        return self._together(small) | {output: self._alone(output, recipe) for output, recipe in recipes.items()}

    def _recipes(self, outputs: Array, point: Floats) -> dict[int, _Recipe]:
        layout, parts, curvatures = self._basis.layout, self._parts, {}
        wanted = self._wanted_rows().tolist()
        if layout.outputs == 1 and len(parts[0].rows) > 2 * _FIRST_LOOK * wanted[0]:  # some of them may do
            some = thinned(parts[0], _FIRST_LOOK * wanted[0], self._basis.objective.loss)
            if np.count_nonzero(found := self._curvatures(some, point)) >= wanted[0]:
                self._own_share *= len(some.rows) / np.count_nonzero(parts[0].costs)
                self._parts, curvatures = [some], {0: found}
        for part in np.unique(layout.parts_of[outputs]).tolist():
            if part not in curvatures:
                curvatures[part] = self._curvatures(parts[part], point)
        recipes = {}
        for output in outputs.tolist():
            own = {it: curvatures[it][layout.outputs_of[it].searchsorted(output)] for it in layout.parts_of[output]}
            recipes[output] = self._recipe(own, wanted[output])
        return recipes

    def _wanted_rows(self) -> Array:
        """For each output. With few vectors, more rows are cheap beside a pass, and save several."""
        layout = self._basis.layout
        vectors, rows = np.diff(layout.starts) - 1, np.array([it.costs.sum() for it in self._parts])[layout.parts_of]
        cheap = np.clip(rows.sum(axis=1) / (_ROW_COST + vectors * _VECTOR_COST), _LEAST_ROWS, _AMPLE_ROWS)
        return np.asarray(np.maximum(_ROWS_A_VECTOR * vectors, cheap), np.int64)

    def _curvatures(self, part: Part, point: Floats) -> Floats:
        """(the part's outputs, its rows): cost times the loss's second derivative.

        At zero every row counts as curved, so that a first step is least squares.
        """
        layout, loss = self._basis.layout, self._basis.objective.loss
        is_zero = layout.dots(point, point)[layout.outputs_of[part.number]] == 0
        curvatures = np.full((len(is_zero), len(part.rows)), 1 / loss.width)
        if not is_zero.all():
            scores, targets = self._basis.scores(part, point), np.outer(layout.signs[part.number], part.targets)
            curvatures[~is_zero] = derivatives(loss, scores.ravel(), targets.ravel())[1].reshape(scores.shape)[~is_zero]
        curvatures *= part.costs
        return curvatures

    def _recipe(self, curvatures: dict[int, Floats], wanted: int) -> _Recipe:
        joined = np.concatenate(list(curvatures.values()))
        places, factors = thin(joined, wanted)
        weights, first, rows = joined[places] * factors, 0, {}
        for part, own in curvatures.items():
            span = slice(*places.searchsorted([first, first + len(own)]))
            rows[part], first = (places[span] - first, weights[span]), first + len(own)
        missed = float((weights - self._own_share * joined[places]).sum()) / max(len(weights), 1)
        return _Recipe(rows, missed * (missed > _NEGLIGIBLE * weights.max(initial=0)))

    def _alone(self, output: int, recipe: _Recipe) -> Factorable:
        """On the device."""
        basis, numbers = self._basis, self._basis.layout.vectors_of(output)
        vectors, precise_vectors = basis.vectors.take(numbers), basis.precise_vectors.take(numbers)
        terms: list[tuple[DeviceRows, Array, Floats]] = [
            (self._parts[it].rows, *own) for it, own in recipe.rows.items()
        ]
        if recipe.missed:
            terms.append((vectors, np.arange(len(numbers)), np.full(len(numbers), recipe.missed)))

        def summed() -> Factorable:
            hessian = new_hessian(basis.backend, precise_vectors, basis.objective.strength)
            for rows, places, weights in terms:
                for tile in _tiles(len(places)):
                    self._check()
                    hessian.add_rows(rows.take(places[tile]), vectors, weights[tile])
            return hessian

        return self._factorised(summed, len(numbers), recipe)

    def _together(self, recipes: dict[int, _Recipe]) -> dict[int, Factorable]:
        """On the host, from one table of kernel values for each class. Each would take many calls to the device."""
        if not recipes:
            return {}
        basis, layout = self._basis, self._basis.layout
        at_rows, at_vectors = (kernel_columns(basis.backend, it) for it in (basis.vectors, basis.precise_vectors))
        matrices = {output: np.zeros((len(layout.vectors_of(output)) + 1,) * 2) for output in recipes}
        for part in np.unique(layout.parts_of[list(recipes)]).tolist():
            own = {it: recipes[it].rows[part] for it in layout.outputs_of[part].tolist() if it in recipes}
            used = np.unique(np.concatenate([places for places, _ in own.values()]))
            for tile in _tiles(len(used)):
                self._check()
                table, ends = at_rows(self._parts[part].rows.take(used[tile])), used[tile][[0, -1]] + (0, 1)
                for output, (places, weights) in own.items():
                    span = slice(*places.searchsorted(ends))
                    values = table[layout.vectors_of(output)[:, None], used[tile].searchsorted(places[span])]
                    _add_rows(matrices[output], values, weights[span])
            numbers = np.arange(*layout.part_starts[part : part + 2])
            table = at_vectors(basis.precise_vectors.take(numbers))
            for output in own:
                values, first = table[layout.vectors_of(output)], layout.vectors_of(output).searchsorted(numbers[0])
                matrices[output][:-1, first : first + len(numbers)] += basis.objective.strength * values
                if missed := recipes[output].missed:
                    _add_rows(matrices[output], values, np.full(len(numbers), missed))
        return {output: self._on_host(matrices.pop(output), recipe) for output, recipe in recipes.items()}

    def _on_host(self, matrix: Floats, recipe: _Recipe) -> Factorable:
        return self._factorised(lambda: HostMatrix(matrix.copy()), len(matrix) - 1, recipe)

    def _factorised(self, summed: Callable[[], Factorable], vectors: int, recipe: _Recipe) -> Factorable:
        objective = self._basis.objective
        diagonal = np.full(vectors + 1, objective.strength * objective.ridge)
        # Without a curved row the intercept has no curvature, and is lent that of one.
        diagonal[-1] = 0.0 if any(len(places) for places, _ in recipe.rows.values()) else 1 / objective.loss.width
        for jitter in _JITTERS:
            if (hessian := summed()).factorise(diagonal, jitter):
                return hessian
            del hessian  # two may not fit
        raise overflow(objective.transform.kernel.name)


def _add_rows(matrix: Floats, values: Floats, weights: Floats) -> None:
    design = weighted_design(values, weights)
    matrix += design @ design.T


def _tiles(count: int) -> Iterable[slice]:
    return (slice(first, first + TILE_ROWS) for first in range(0, count, TILE_ROWS))


def overflow(kernel: str) -> InvalidInput:
    return InvalidInput(
        f"the {kernel} kernel overflows while `max_vectors` is fitted: set scaling, or lower C or gamma"
    )
