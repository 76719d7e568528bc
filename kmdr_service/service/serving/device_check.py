"""Whether the serving device still works: after some faults a CUDA context fails every later call."""

import numpy as np

from kmdr_service.backends.kernels import Kernel
from kmdr_service.backends.protocol import Backend, Device
from kmdr_service.model.model import Model
from kmdr_service.model.predictor import Predictor


class DeviceCheck:
    def __init__(self, backend: Backend, device: Device) -> None:
        self.kind = backend.device
        self.name = backend.description
        model = Model("regression", Kernel("rbf"), np.eye(2), np.ones((1, 2)), np.zeros(1), np.array([2]), np.arange(2))
        self._predictor = Predictor(model, device)

    def fault(self) -> str | None:
        """Make a real prediction."""
        try:
            self._predictor.predict(np.zeros((1, 2)))
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return None
