"""From the user's kernel and scaling to the transform that a backend works in."""

from dataclasses import dataclass

import numpy as np

from kmdr_service.backends.kernels import InputTransform, Kernel
from kmdr_service.data.moments import Moments
from kmdr_service.data.subset import SubsetStatistics
from kmdr_service.preprocessing.kernel_input import input_transform
from kmdr_service.preprocessing.scaling import Scaling
from kmdr_service.training.params import Params


@dataclass(frozen=True, eq=False)
class FittedKernel:
    kernel: Kernel
    scaling: Scaling | None
    transform: InputTransform

    @classmethod
    def fit(cls, params: Params, statistics: SubsetStatistics) -> "FittedKernel":
        scaling = _fit_scaling(params.scaling, statistics.features) if params.scaling else None
        if params.gamma == "scale":
            gamma = _gamma_for_scale(statistics.features, scaling)
        else:
            gamma = 1 / statistics.dataset.n_features if params.gamma == "auto" else params.gamma
        kernel = Kernel(params.kernel, gamma, params.degree, params.coef0)
        return cls(kernel, scaling, input_transform(kernel, scaling, statistics.dataset.moments))

    @property
    def identity(self) -> tuple[Kernel, bytes]:
        """Equal for geometries whose problems can share a batch."""
        return self.kernel, self.transform.offset.tobytes() + self.transform.factor.tobytes()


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
