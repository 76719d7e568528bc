"""A QP on sparse rows in rounds, with beta and g on the host. Beside its kernel sums they cost little."""

import dataclasses
from collections.abc import Callable

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.state import HostState
from kmdr_service.backends.protocol import Backend, Groups
from kmdr_service.backends.qp import BlockSolution, BlockStop, QPBatch
from kmdr_service.backends.rounds import Round
from kmdr_service.backends.sparse.rows import SplitRows


class SparseState(HostState):
    def __init__(
        self,
        backend: Backend,
        rows: SplitRows,
        qp: QPBatch,
        engine: "SparseEngine | None" = None,
        solve: Callable[[QPBatch, BlockStop], BlockSolution] | None = None,
    ) -> None:
        super().__init__(backend, rows, engine or SparseEngine(backend, rows, qp.rows[0]), qp, solve)

    def unshrink(self) -> None:
        """Most variables of sparse rows stay active, and their g is up to date, so only the others get a kernel sum."""
        (beta, g), active, current = self._when_shrunk, self._active, self._g
        resting, changes = np.delete(np.arange(len(g)), active), self.multipliers() - beta
        self._engine.activate(self._whole.rows[0, resting])
        self._g = g.copy()
        self._g[resting] -= self._engine.missed_sums(changes)
        self._g[active] = current
        self._activate_all()

    def advance(self, plan: Round) -> None:
        """Sparse rows are all about equally far apart, so blocks of neighbours are not worth finding."""
        super().advance(dataclasses.replace(plan, by_neighbours=False))


class SparseEngine:
    def __init__(self, backend: Backend, rows: SplitRows, row_of: Array) -> None:
        self._backend, self._rows, self._row_of, self._active = backend, rows, row_of, rows

    def features(self, rows: Array) -> Array:
        return np.zeros((len(rows), 1))

    def activate(self, rows: Array) -> None:
        distinct, self._places = np.unique(rows, return_inverse=True)  # a regression has two variables a row
        self._active = self._rows.take(distinct)

    def active_sums(self, rows: Array, coefficients: Floats) -> Floats:
        expansion = self._backend.expansion(self._rows, Groups.single(rows, coefficients))
        sums: Floats = expansion.evaluate(self._active)[0, 0, self._places]
        return sums

    def missed_sums(self, changes: Floats) -> Floats:
        changed = np.flatnonzero(changes)
        return self.active_sums(self._row_of[changed], changes[changed])

    def expect(self, variables: Array, changes: Floats) -> None:
        """Nothing is done ahead."""
