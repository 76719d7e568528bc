"""From the user's kernel and scaling to the space that a backend works in."""

import math
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.protocol import Kernel, Space
from kmdr_service.svm.model import Scaling
from kmdr_service.svm.moments import Moments
from kmdr_service.svm.params import Params
from kmdr_service.svm.population import Census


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
