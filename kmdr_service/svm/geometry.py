"""From the user's kernel and scaling to the space that a backend works in, and the precision that it needs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.protocol import Backend, Batch, Kernel, Rows, Space
from kmdr_service.backends.rounds import Costs, State
from kmdr_service.errors import InvalidInput
from kmdr_service.svm.model import Scaling
from kmdr_service.svm.moments import Moments
from kmdr_service.svm.params import Params
from kmdr_service.svm.population import Census

# A fast kernel value is wrong by about 2e-7 of its `magnitude`; past this one, float64 takes over.
FAST_MAGNITUDE = 512.0
_MAX_MAGNITUDE = 1e30  # SMO compares pairs in float32


@dataclass(frozen=True, eq=False)
class Geometry:
    kernel: Kernel
    scaling: Scaling | None
    space: Space

    @classmethod
    def fit(cls, params: Params, census: Census) -> "Geometry":
        scaling = _fit_scaling(params.scaling, census.features) if params.scaling else None
        if params.gamma == "scale":
            gamma = _gamma_for_scale(census.features, scaling)
        else:
            gamma = 1 / census.dataset.n_features if params.gamma == "auto" else params.gamma
        kernel = Kernel(params.kernel, gamma, params.degree, params.coef0)
        return cls(kernel, scaling, space_for(kernel, scaling, census.dataset.moments))

    @property
    def identity(self) -> tuple[Kernel, bytes]:
        """Equal for geometries whose problems can share a batch."""
        return self.kernel, self.space.offset.tobytes() + self.space.factor.tobytes()


def space_for(kernel: Kernel, scaling: Scaling | None, moments: Moments) -> Space:
    factor: Floats = scaling.factor if scaling else np.ones_like(moments.mean)
    if kernel.name == "rbf":
        # RBF ignores a shift. Columns that lie around zero stay there, which keeps sparse rows sparse.
        centre = np.where(moments.mean**2 > moments.variance / 4, moments.mean, 0.0)
        return Space(kernel, centre, factor * math.sqrt(2 * kernel.gamma * math.log2(math.e)))
    offset = scaling.offset if scaling else np.zeros_like(factor)
    return Space(kernel, offset, factor * (1 if kernel.name == "linear" else math.sqrt(kernel.gamma)))


def magnitude(kernel: Kernel, largest_square: float) -> float:
    """How large the numbers are from which a kernel value is made, or by which its rounding is multiplied."""
    if kernel.name != "poly":
        return largest_square / 2 if kernel.name == "rbf" else largest_square
    with np.errstate(over="ignore"):
        return max(kernel.degree, 1) * float(np.float64(largest_square + abs(kernel.coef0)) ** kernel.degree)


class Workspace:
    """Rows on a backend, at the lowest precision that will do."""

    def __init__(self, backend: Backend, X: Any, space: Space, fast_limit: float) -> None:
        self.backend, self.X, self.space = backend, X, space
        self.rows: Rows = backend.load(X, space, precise=fast_limit <= 0)
        if not magnitude(space.kernel, self.rows.largest_square) <= fast_limit:
            self.sharpen()

    def sharpen(self) -> None:
        """Move to float64."""
        if not self.rows.precise:
            del self.rows  # both copies may not fit
            self.rows = self.backend.load(self.X, self.space, precise=True)

    def check_range(self) -> None:
        kernel = self.space.kernel
        size = magnitude(kernel, self.rows.largest_square)
        if not size <= (_MAX_MAGNITUDE if kernel.name in ("linear", "poly") else 1e300):
            remedy = {"linear": "", "poly": ", or lower gamma or degree"}.get(kernel.name, ", or lower gamma")
            raise InvalidInput(f"the {kernel.name} kernel would overflow, reaching {size:.3g}: set scaling{remedy}")

    def start(self, programme: Batch) -> State:
        return self.backend.start(self.rows, programme)

    def costs(self) -> Costs:
        return self.backend.costs(self.rows)

    def load(self, X: Any) -> Rows:
        """Other rows, to evaluate kernel sums at."""
        return self.backend.load(X, self.space, self.rows.precise)


def fast_limit_for(tol: float, largest_cost: float) -> float:
    """The magnitude up to which rounding in the kernel, times the multipliers, stays near `tol` or under it."""
    return min(FAST_MAGNITUDE, 2e7 * tol / largest_cost - 1)


def _fit_scaling(kind: str, moments: Moments) -> Scaling:
    offset, unit = (moments.mean, np.sqrt(moments.variance))
    if kind == "minmax":
        offset, unit = moments.low, moments.high - moments.low
    return Scaling(offset, 1 / np.where((moments.high > moments.low) & (unit > 1e-150), unit, 1.0))


def _gamma_for_scale(moments: Moments, scaling: Scaling | None) -> float:
    """1 / (features * the variance of all the scaled values together), as in scikit-learn."""
    means = scaling.apply(moments.mean) if scaling else moments.mean
    variance = float((moments.variance * (scaling.factor**2 if scaling else 1)).mean() + (means - means[0]).var())
    return 1 / (len(means) * variance) if variance > 1e-250 else 1.0
