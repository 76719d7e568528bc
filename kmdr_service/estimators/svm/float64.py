"""Small fits in float64, where it costs nothing that shows, so that a textbook's 0.25 comes out as 0.25."""

from typing import Any

from kmdr_service.backends.kernels import InputTransform
from kmdr_service.backends.protocol import Backend, Device, DeviceRows
from kmdr_service.training.runner import Runner

MOST_ROWS = 500


class Float64Runner(Runner):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        in_float64: Any = _InFloat64(self._backend)
        self._backend = in_float64


class _InFloat64:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def load(self, X: Any, transform: InputTransform, precise: bool) -> DeviceRows:
        return self._backend.load(X, transform, True)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)
