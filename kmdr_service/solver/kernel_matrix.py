"""The kernel matrix of some rows, computed on demand by a backend at the lowest precision that will do.

A fast kernel value is wrong by about 1e-7 of `Kernel.magnitude`, and multipliers multiply that. Limits that are known
beforehand choose the precision; where the multipliers leave a doubt, the error is measured against float64.
"""

import copy
from typing import Any

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.kernels import InputTransform
from kmdr_service.backends.protocol import Backend, DeviceRows, Groups
from kmdr_service.data.chunks import take_rows
from kmdr_service.errors import InvalidInput

FAST_MAGNITUDE = 512.0
_MAX_MAGNITUDE = 1e30  # SMO compares pairs in float32
_ROUNDING = 1e-7
_CHECKED_ROWS = 64


def fast_limit_for(tol: float, largest_cost: float) -> float:
    """The magnitude up to which a block's gradient is good to about `tol`.

    The 40 is a floor on the error: at a small magnitude all values are near 1, and every multiplier adds its rounding.
    """
    return min(FAST_MAGNITUDE, 2 * tol / _ROUNDING / largest_cost - 40)


class KernelMatrix:
    """X is (rows, features), on the host. Past a magnitude of `fast_limit`, all arithmetic is float64."""

    def __init__(self, backend: Backend, X: Any, transform: InputTransform, fast_limit: float) -> None:
        self.backend, self.X, self.transform = backend, X, transform
        self.rows: DeviceRows = backend.load(X, transform, precise=fast_limit <= 0)
        if not self._magnitude <= fast_limit:
            self.use_float64()

    @property
    def _magnitude(self) -> float:
        return self.transform.kernel.magnitude(self.rows.largest_square)

    def twin(self) -> "KernelMatrix":
        """The same rows, for a solve that may move them to float64 while others use this one."""
        return copy.copy(self)

    def fits_a_block(self, variables: int) -> bool:
        return variables <= self.backend.block_limit

    def use_float64(self) -> None:
        if not self.rows.precise:
            del self.rows  # both copies may not fit
            self.rows = self.backend.load(self.X, self.transform, precise=True)

    def check_range(self) -> None:
        name, size = self.transform.kernel.name, self._magnitude
        if not size <= (_MAX_MAGNITUDE if name in ("linear", "poly") else 1e300):
            remedy = {"linear": "", "poly": ", or lower gamma or degree"}.get(name, ", or lower gamma")
            raise InvalidInput(f"the {name} kernel would overflow, reaching {size:.3g}: set scaling{remedy}")

    def error_is_under(self, allowed: float, groups: Groups) -> bool:
        """Whether the groups' kernel sums are that accurate, judged at a few of their own rows."""
        if self.rows.precise or not len(groups.indices):
            return True
        squares = np.concatenate([[0], np.cumsum((groups.coefficients**2).max(axis=0))])
        largest_norm = float(np.sqrt(np.diff(squares[groups.starts]).max()))
        # Several sets of coefficients come by class, so their signs do not alternate and their partial sums are larger.
        if _ROUNDING * (self._magnitude + (1 if len(groups.coefficients) == 1 else 30)) * largest_norm < allowed:
            return True
        queries = take_rows(self.X, groups.indices[:: len(groups.indices) // _CHECKED_ROWS + 1])
        vectors = self.backend.load(take_rows(self.X, groups.indices), self.transform, precise=True)
        exact = self._sums(vectors, groups.in_order(), queries)
        return bool(abs(self._sums(self.rows, groups, queries) - exact).max() < allowed)

    def _sums(self, rows: DeviceRows, groups: Groups, X: Any) -> Floats:
        return self.backend.expansion(rows, groups).evaluate(self.backend.load(X, self.transform, rows.precise))

    def sums(self, groups: Groups, X: Any) -> Floats:
        """(groups, sets, len(X)): the groups' kernel sums at other rows."""
        return self._sums(self.rows, groups, X)
