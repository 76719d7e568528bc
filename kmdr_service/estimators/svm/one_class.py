"""`OneClassSVM`."""

from typing import Any

from sklearn.base import OutlierMixin

from kmdr_service.arrays import Floats
from kmdr_service.backends.protocol import Device
from kmdr_service.estimators.kernel_function import KernelArgument
from kmdr_service.estimators.svm.base import ExactSVM, Gamma


class OneClassSVM(OutlierMixin, ExactSVM):  # type: ignore[misc]
    """Novelty detection, as `sklearn.svm.OneClassSVM`. `device` and `client` are as in `SVC`."""

    _task = "one_class"

    def __init__(
        self,
        *,
        kernel: KernelArgument = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        device: Device = "auto",
        client: Any = None,
    ) -> None:
        self._store(locals())

    def decision_function(self, X: Any) -> Floats:
        """Positive for an inlier, negative for an outlier."""
        return self._predicted("scores", X)

    def score_samples(self, X: Any) -> Floats:
        """`decision_function` without its threshold."""
        return self.decision_function(X) + self.offset_

    @property
    def offset_(self) -> Floats:
        return -self.intercept_
