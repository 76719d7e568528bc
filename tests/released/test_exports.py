import subprocess
import sys

import pytest

import kmdr_service

RELEASED = {
    "AdviceWarning",
    "Client",
    "DeviceUnavailable",
    "InvalidInput",
    "KMDRClassifier",
    "KMDROneClass",
    "KMDRRegressor",
    "LimitExceeded",
    "ServiceError",
    "load_model",
    "read_dataset",
}
ADDED = {"SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"}


def test_exactly_the_released_and_added_names_are_exported():
    assert set(kmdr_service.__all__) == RELEASED | ADDED <= set(dir(kmdr_service))
    assert {getattr(kmdr_service, name).__name__ for name in RELEASED | ADDED} == RELEASED | ADDED
    with pytest.raises(AttributeError, match="KMDRClassifer"):
        _ = kmdr_service.KMDRClassifer


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, kmdr_service; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "kmdr_service" in loaded
    assert not {"numpy", "sklearn", "cupy", "numba", "dask", "pydantic", "httpx"} & set(loaded)
