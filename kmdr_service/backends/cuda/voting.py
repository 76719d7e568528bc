"""The outputs of the pairs of classes, kept on the GPU: only what they come to is fetched."""

from typing import Any

import cupy
import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cuda.launch import DeviceArray, ceil_div, kernels, upload
from kmdr_service.backends.voting import classes_behind


class CudaPairOutputs:
    def __init__(self, sums: DeviceArray, intercepts: Floats) -> None:
        """`sums` is what `Expansion.evaluate` would give."""
        self._gpu, self._n, self._classes = sums.device.id, int(sums.shape[2]), classes_behind(len(intercepts))
        self._by_pair = cupy.empty((len(intercepts), self._n))
        self._launch("join_pairs", sums, int(sums.shape[1] > 1), upload(intercepts, np.float64), self._n, self._by_pair)

    def _launch(self, name: str, *arguments: Any) -> None:
        if self._n:
            getattr(kernels("voting.cu"), name)((ceil_div(self._n, 128), self._classes), 128, *arguments)

    def all(self) -> Floats:
        return np.ascontiguousarray(self._by_pair.get().T)

    def scores(self) -> Floats:
        with cupy.cuda.Device(self._gpu):
            out = cupy.empty((self._n, self._classes))
            self._launch("count_votes", self._by_pair, self._n, out)
            return np.asarray(out.get())

    def own(self, truth: Array) -> Floats:
        with cupy.cuda.Device(self._gpu):
            out = cupy.empty((self._n, self._classes - 1))
            self._launch("own_pairs", self._by_pair, self._n, upload(truth, np.int32), out)
            return np.asarray(out.get())

    def probabilities(self, sigmoids: Floats) -> Floats:
        n, classes = self._n, self._classes
        with cupy.cuda.Device(self._gpu):
            systems, out = cupy.empty((n, classes, classes)), cupy.empty((n, classes))
            if n:
                arguments = (self._by_pair, n, classes, upload(sigmoids, np.float64), systems, out)
                kernels("voting.cu").couple(n, ceil_div(classes, 32) * 32, *arguments)
            return np.asarray(out.get())
