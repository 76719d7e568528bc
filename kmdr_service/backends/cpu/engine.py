"""The kernel values of a QP in rounds, in this process."""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.blocks import BlockSolver
from kmdr_service.backends.cpu.expansion import CpuExpansion
from kmdr_service.backends.cpu.kept_rows import READ_COST, KeptRows, suits_keeping
from kmdr_service.backends.cpu.rows import CpuRows
from kmdr_service.backends.kernels import LINEAR
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import BlockSolution, BlockStop, QPBatch


def engine_for(rows: CpuRows, row_of: Array, blocks: BlockSolver) -> "LocalEngine":
    if suits_keeping(rows):
        numbers = np.unique(row_of)
        if kept := KeptRows.if_room(rows, numbers):
            kind = LinearKeepingEngine if rows.kernel.code == LINEAR else KeepingEngine
            return kind(rows, row_of, blocks, numbers, kept)
    return LocalEngine(rows, row_of, blocks)


class LocalEngine:
    """A regression has two variables for each row; their kernel sum is computed once."""

    def __init__(self, rows: CpuRows, row_of: Array, blocks: BlockSolver) -> None:
        self._rows, self._row_of, self._blocks, self._active = rows, row_of, blocks, rows
        self._spread_out: Array | slice = slice(None)

    def solve(self, batch: QPBatch, stop: BlockStop) -> BlockSolution:
        return self._blocks.solve(self._rows, batch, stop)

    def features(self, rows: Array) -> Array:
        return self._rows.X.take(rows, axis=0)

    def activate(self, rows: Array) -> None:
        self._spread_out = slice(None)
        if not (rows[1:] > rows[:-1]).all():
            is_used = np.zeros(len(self._rows), bool)
            is_used[rows] = True
            rows, self._spread_out = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[rows]
        self._active = self._rows if len(rows) == len(self._rows) else self._rows.take(rows)

    def active_sums(self, rows: Array, coefficients: Floats) -> Floats:
        sums: Floats = CpuExpansion(self._rows, Groups.single(rows, coefficients)).evaluate(self._active)[0, 0]
        return sums[self._spread_out]

    def missed_sums(self, changes: Floats) -> Floats:
        changed = np.flatnonzero(changes != 0)
        return self.active_sums(self._row_of[changed], changes[changed]) if len(changed) else np.zeros(len(changes))

    def expect(self, variables: Array, changes: Floats) -> None:
        """One process has no idle time in which to work ahead."""


class KeepingEngine(LocalEngine):
    """Keeps the kernel rows of the variables that move. `numbers` are the QP's rows, sorted and each once."""

    def __init__(self, rows: CpuRows, row_of: Array, blocks: BlockSolver, numbers: Array, kept: KeptRows) -> None:
        super().__init__(rows, row_of, blocks)
        self._numbers, self._kept = numbers, kept
        self._moving_share = 0.85  # of the last block's variables that had no kept row

    def activate(self, rows: Array) -> None:
        self._active_rows, self._active_places, self._is_taken = rows, self._numbers.searchsorted(rows), False

    def active_sums(self, rows: Array, coefficients: Floats) -> Floats:
        places, active = self._numbers.searchsorted(rows), self._active_places
        self._kept.keep(places)
        is_quicker = len(self._numbers) * READ_COST < len(active) * self._rows.X.shape[1]
        is_read = self._kept.has(places) & is_quicker
        sums: Floats = self._kept.sums(places[is_read], coefficients[is_read])[active]
        if not is_read.all():
            if not self._is_taken:
                super().activate(self._active_rows)
                self._is_taken = True
            sums += super().active_sums(rows[~is_read], coefficients[~is_read])
        return sums

    def solve(self, batch: QPBatch, stop: BlockStop) -> BlockSolution:
        if len(batch) > 1:
            return super().solve(batch, stop)
        places = self._numbers.searchsorted(batch.rows[0])
        is_new = ~self._kept.has(places)
        # Whole rows for all are wasted on those that stay. The block's part alone is wasted on those that move.
        if (1 - self._moving_share) * self._kept.missing < is_new.sum() / 2:
            self._kept.keep(places)
        elif not is_new.all():  # the worst violators nearly always move, and here all threads make their rows
            urges = np.maximum(batch.p * (batch.hi > 0), -batch.p * (batch.lo < 0))[0, is_new]
            self._kept.keep(places[is_new][np.argsort(-urges)[: int(self._moving_share * len(urges))]])
        solution = self._blocks.solve(self._rows, batch, stop, lambda table: self._kept.copy_to(table, places))
        if is_new.any():
            self._moving_share = float((solution.beta[0, is_new] != batch.beta[0, is_new]).mean())
        return solution


class LinearKeepingEngine(LocalEngine):
    """A linear kernel sum needs no kernel rows, but blocks do, and long rows can take hundreds of rounds."""

    def __init__(self, rows: CpuRows, row_of: Array, blocks: BlockSolver, numbers: Array, kept: KeptRows) -> None:
        super().__init__(rows, row_of, blocks)
        self._numbers, self._kept = numbers, kept
        self._spent = 0.0  # kernel values that blocks have computed for themselves

    def solve(self, batch: QPBatch, stop: BlockStop) -> BlockSolution:
        if len(batch) > 1:
            return super().solve(batch, stop)
        places = self._numbers.searchsorted(batch.rows[0])
        new = int((~self._kept.has(places)).sum())
        # Whole rows are made once doing without them has cost as much.
        if self._spent >= (cost := new * self._kept.missing):
            self._kept.keep(places)
            self._spent -= cost
        else:
            self._spent += new**2 / 2
        return self._blocks.solve(self._rows, batch, stop, lambda table: self._kept.copy_to(table, places))
