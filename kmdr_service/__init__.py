"""Kernel SVMs for data too big for LIBSVM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kmdr_service import moved
from kmdr_service.errors import DeviceUnavailable, InvalidInput, LimitExceeded
from kmdr_service.version import VERSION

if TYPE_CHECKING:
    from kmdr_service.client import Client, ServiceError
    from kmdr_service.estimators import AdviceWarning, KMDRClassifier, KMDROneClass, KMDRRegressor, load_model
    from kmdr_service.estimators.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
    from kmdr_service.formats.loading import read_dataset

__version__ = VERSION
moved.install()
__all__ = [
    "SVC",
    "SVR",
    "AdviceWarning",
    "Client",
    "DeviceUnavailable",
    "InvalidInput",
    "KMDRClassifier",
    "KMDROneClass",
    "KMDRRegressor",
    "LimitExceeded",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "ServiceError",
    "load_model",
    "read_dataset",
]

# Imported on first use, so that the command line and the workers do not wait for scikit-learn.
_HOMES = {
    "AdviceWarning": "estimators",
    "Client": "client",
    "KMDRClassifier": "estimators",
    "KMDROneClass": "estimators",
    "KMDRRegressor": "estimators",
    "ServiceError": "client",
    "load_model": "estimators",
    "read_dataset": "formats.loading",
    **dict.fromkeys(["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"], "estimators.svm"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
