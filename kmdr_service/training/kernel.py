"""The kernel and the scaling that a set of parameters comes to on some training rows."""

from dataclasses import dataclass

from kmdr_service.backends.kernels import InputTransform, Kernel
from kmdr_service.data.subset import SubsetStatistics
from kmdr_service.preprocessing.scaling import Scaling, gamma_for_scale, input_transform
from kmdr_service.training.params import Params


@dataclass(frozen=True, eq=False)
class FittedKernel:
    scaling: Scaling | None
    transform: InputTransform

    @classmethod
    def fit(cls, params: Params, statistics: SubsetStatistics) -> "FittedKernel":
        scaling = Scaling.fit(params.scaling, statistics.features) if params.scaling else None
        if params.gamma == "scale":
            gamma = gamma_for_scale(statistics.features, scaling)
        else:
            gamma = 1 / statistics.dataset.n_features if params.gamma == "auto" else params.gamma
        kernel = Kernel(params.kernel, gamma, params.degree, params.coef0)
        return cls(scaling, input_transform(kernel, scaling, statistics.dataset.moments))

    @property
    def identity(self) -> tuple[Kernel, bytes]:
        """Equal where problems can share one kernel matrix."""
        return self.transform.kernel, self.transform.offset.tobytes() + self.transform.factor.tobytes()
