"""`SVR` and `NuSVR`."""

from typing import Any

from sklearn.base import RegressorMixin

from kmdr_service.backends.protocol import Device
from kmdr_service.estimators.kernel_function import KernelArgument
from kmdr_service.estimators.svm.base import ExactSVM, Gamma


class SVR(RegressorMixin, ExactSVM):  # type: ignore[misc]
    """Epsilon-support vector regression, as `sklearn.svm.SVR`. `device` and `client` are as in `SVC`."""

    _task = "regression"

    def __init__(
        self,
        *,
        kernel: KernelArgument = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        device: Device = "auto",
        client: Any = None,
    ) -> None:
        self._store(locals())


class NuSVR(RegressorMixin, ExactSVM):  # type: ignore[misc]
    """Nu-support vector regression, as `sklearn.svm.NuSVR`. `device` and `client` are as in `SVC`."""

    _task = "regression"
    _formulation = "nu"

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: KernelArgument = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        device: Device = "auto",
        client: Any = None,
    ) -> None:
        self._store(locals())
