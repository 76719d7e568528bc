"""The kernel matrix of some rows, computed on demand by a backend at the lowest precision that will do.

A fast kernel value is wrong by about 1e-7 of `Kernel.magnitude`, and multipliers multiply that. Limits that are known
beforehand choose the precision; where the multipliers leave a doubt, the error is measured against float64.
"""

import copy
import math
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.kernels import InputTransform
from kmdr_service.backends.precomputed import backend_for
from kmdr_service.backends.protocol import Backend, DeviceRows, Groups
from kmdr_service.backends.qp import QPBatch
from kmdr_service.data.chunks import take_rows
from kmdr_service.errors import InvalidInput

FAST_MAGNITUDE = 512.0
_MAX_MAGNITUDE = 1e30  # SMO compares pairs in float32
_ROUNDING = 1e-7
_CHECKED_ROWS, _CHECKED_GROUPS = 64, 8
_PIECE_VALUES = 1 << 25


def fast_limit_for(tol: float, largest_cost: float) -> float:
    """The magnitude up to which a block's gradient is good to about `tol`.

    The 40 is a floor on the error: at a small magnitude all values are near 1, and every multiplier adds its rounding.
    """
    return min(FAST_MAGNITUDE, 2 * tol / _ROUNDING / largest_cost - 40)


class KernelMatrix:
    """X is (rows, features), on the host. Past a magnitude of `fast_limit`, fast values alone cannot meet `tol`."""

    def __init__(self, backend: Backend, X: Any, transform: InputTransform, fast_limit: float) -> None:
        self.backend, self.X, self.transform = backend_for(transform.kernel, backend), X, transform
        self.rows: DeviceRows = self.backend.load(X, transform, precise=fast_limit == -math.inf)
        self._float64: list[DeviceRows] = []  # kept for its twins too, if they are few
        self._hold_to(fast_limit)

    def _hold_to(self, fast_limit: float) -> None:
        self.is_rough = not self._magnitude <= fast_limit  # so blocks need float64, and rounds need corrections
        if self.rows.precise or not self._magnitude <= FAST_MAGNITUDE:
            self.use_float64()

    @property
    def _magnitude(self) -> float:
        return self.transform.kernel.magnitude(self.rows.largest_square)

    def twin(self) -> "KernelMatrix":
        """The same rows, for a solve that may move them to float64 while others use this one."""
        return copy.copy(self)

    def held_to(self, fast_limit: float) -> "KernelMatrix":
        twin = self.twin()
        twin._hold_to(fast_limit)
        return twin

    def for_scores(self) -> "KernelMatrix":
        """Itself, or a twin in float64 if its values are too rough for the sums of a solution."""
        if not self.is_rough:
            return self
        twin = self.twin()
        twin.use_float64()
        return twin

    def fits_a_block(self, variables: int) -> bool:
        return variables <= self.backend.block_limit

    def use_float64(self) -> None:
        self.is_rough = False
        if not self.rows.precise:
            del self.rows  # both copies may not fit
            self.rows = self._in_float64()

    @property
    def _is_small(self) -> bool:
        return len(self.X) * self.transform.row_values <= _PIECE_VALUES

    def _in_float64(self) -> DeviceRows:
        rows = self._float64[0] if self._float64 else self.backend.load(self.X, self.transform, precise=True)
        self._float64[:] = [rows] * self._is_small
        return rows

    def check_range(self) -> None:
        name, size = self.transform.kernel.name, self._magnitude
        if not size <= (_MAX_MAGNITUDE if name in ("linear", "poly") else 1e300):
            remedy = {"linear": "", "poly": ", or lower gamma or degree"}.get(name, ", or lower gamma")
            raise InvalidInput(f"the {name} kernel would overflow, reaching {size:.3g}: set scaling{remedy}")

    def suits(self, batch: QPBatch, beta: Floats, tol: float) -> bool:
        """Whether the gradients at these multipliers are good to `tol`, judged by the QPs with the largest."""
        largest = np.argsort(np.einsum("ij,ij->i", beta, beta))[-_CHECKED_GROUPS:]
        return self.error_is_under(tol / 2, Groups.nonzero(batch.rows[largest], beta[largest]))

    def error_is_under(self, allowed: float, groups: Groups) -> bool:
        """Whether the groups' kernel sums are that accurate, judged at a few of their own rows."""
        if self.rows.precise or not len(groups.indices):
            return True
        sizes = np.maximum(groups.coefficients.max(axis=0), -groups.coefficients.min(axis=0))
        norms = np.sqrt(np.diff(np.concatenate([[0], np.cumsum(sizes**2)])[groups.starts]))
        # Several sets of coefficients come by class, so their signs do not alternate and their partial sums are larger.
        if _ROUNDING * (self._magnitude + (1 if len(groups.coefficients) == 1 else 30)) * norms.max() < allowed:
            return True
        groups = groups.take(np.argsort(norms)[-_CHECKED_GROUPS:])
        some = groups.indices[:: len(groups.indices) // _CHECKED_ROWS + 1]
        return bool(abs(self.sums(groups, take_rows(self.X, some)) - self.precise_sums(groups, some)).max() < allowed)

    def precise_sums(self, groups: Groups, rows: Array) -> Floats:
        """`sums` in float64, at some of its own rows. Only a piece of those is on the device at a time."""

        if self._float64 or (self.is_rough and self._is_small):
            own = self._in_float64()
            return self.backend.expansion(own, groups).evaluate(own.take(rows))

        def loaded(rows: Array) -> DeviceRows:
            return self.backend.load(take_rows(self.X, rows), self.transform, precise=True)

        expansion = self.backend.expansion(loaded(groups.indices), groups.in_order())
        pieces = np.array_split(rows, len(rows) * self.transform.row_values // _PIECE_VALUES + 1)
        return np.concatenate([expansion.evaluate(loaded(piece)) for piece in pieces if len(piece)], axis=2)

    def sums(self, groups: Groups, X: Any) -> Floats:
        """(groups, sets, len(X)): the groups' kernel sums at other rows."""
        queries = self.backend.load(X, self.transform, self.rows.precise)
        return self.backend.expansion(self.rows, groups).evaluate(queries)
