"""Rows on a backend, at the lowest precision that will do.

A fast kernel value is wrong by about 1e-7 of its `magnitude`, and multipliers multiply that. Limits that are known
beforehand choose the precision; where the multipliers leave a doubt, the error is measured against float64.
"""

from typing import Any

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.kernels import InputTransform, Kernel
from kmdr_service.backends.protocol import Backend, DeviceRows, Groups
from kmdr_service.backends.qp import QPBatch
from kmdr_service.backends.rounds import Costs, State
from kmdr_service.data.chunks import take_rows
from kmdr_service.errors import InvalidInput

FAST_MAGNITUDE = 512.0
_MAX_MAGNITUDE = 1e30  # SMO compares pairs in float32
_ROUNDING = 1e-7
_CHECKED_ROWS = 64


def magnitude(kernel: Kernel, largest_square: float) -> float:
    """How large the numbers are from which a kernel value is made, or by which its rounding is multiplied."""
    if kernel.name != "poly":
        return largest_square / 2 if kernel.name == "rbf" else largest_square
    with np.errstate(over="ignore"):
        return max(kernel.degree, 1) * float(np.float64(largest_square + abs(kernel.coef0)) ** kernel.degree)


def fast_limit_for(tol: float, largest_cost: float) -> float:
    """The magnitude up to which a block's gradient is good to about `tol`.

    A small magnitude is no help past a point: values are then all near 1, so that every multiplier adds its error.
    """
    return min(FAST_MAGNITUDE, 2 * tol / _ROUNDING / largest_cost - 40)


class KernelMatrix:
    def __init__(self, backend: Backend, X: Any, transform: InputTransform, fast_limit: float) -> None:
        self.backend, self.X, self.transform = backend, X, transform
        self.rows: DeviceRows = backend.load(X, transform, precise=fast_limit <= 0)
        if not self._magnitude <= fast_limit:
            self.use_float64()

    @property
    def _magnitude(self) -> float:
        return magnitude(self.transform.kernel, self.rows.largest_square)

    def use_float64(self) -> None:
        """Move to float64."""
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

    def start(self, qp: QPBatch) -> State:
        return self.backend.start(self.rows, qp)

    def costs(self) -> Costs:
        return self.backend.costs(self.rows)
