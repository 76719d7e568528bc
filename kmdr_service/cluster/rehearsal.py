"""Tiny fits and predictions, which load or compile the code that real ones need."""

import dataclasses
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Matrix
from kmdr_service.backends import get_backend
from kmdr_service.backends.held_rows import HeldRows
from kmdr_service.backends.protocol import Device
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.model.predictor import Predictor
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import train

_MEAN_RULE = {"subsample_size": 32, "n_subsamples": 4}
_SHARING = {"subsample_size": 64, "n_subsamples": 80, "C": 0.01}  # its members have their vectors in common


def rehearse(device: Device) -> None:
    """Test the device, and then do what nearly every job does. With full caches it takes well under a second."""
    backend = get_backend(device)
    backend.warm_up()
    _fit(device, 120, 2, 2, np.float32, **_MEAN_RULE)
    _fit(device, 120, 2, 2, np.float32, **_SHARING)
    _fit(device, 120, 2, 3, np.float64, refine=True)
    _fit(device, backend.block_limit + 100, 2, 2, np.float64, refine=True)
    backend.release_memory()


def rehearse_everything_on_the_cpu() -> None:
    from kmdr_service.formats.loading import read_dataset  # whose libraries a worker does without

    rehearse("cpu")
    in_rounds = get_backend("cpu").block_limit + 100
    # Numba compiles a routine for each precision, and apart for the kernel that takes a root.
    for gamma in (1 / 64, 1e4):  # the second calls for float64
        for kernel in ("rbf", "exponential"):
            for rows, features, classes in ((in_rounds, 64, 2), (in_rounds, 2, 2), (120, 64, 3), (120, 2, 40)):
                _fit("cpu", rows, features, classes, np.float32, kernel=kernel, gamma=gamma, refine=True, gap=0.1)
    _fit("cpu", 120, 2, 2, np.float64, gamma=1e4, **_SHARING)
    for C in (1.0, 1e5):
        _fit("cpu", in_rounds, 64, 2, np.float64, kernel="linear", C=C, refine=True, gap=0.1)
        _fit("cpu", in_rounds, 64, 2, np.float64, C=C, refine=True, gap=0.1)
    _fit("cpu", 120, 2, 12, np.float64, refine=True)
    for classes in (2, 3):
        _fit("cpu", 300, 2, classes, np.float64, probability=True, **_MEAN_RULE)
        _fit("cpu", 300, 2, classes, np.float64, max_vectors=24, **_MEAN_RULE)
    _fit("cpu", 120, 2, 2, _in_half_precision)
    for kernel, gamma in (("rbf", 1.0), ("exponential", 1.0), ("linear", 1.0), ("rbf", 1e4)):
        _fit("cpu", in_rounds, 2, 2, _among_zeros, kernel=kernel, gamma=gamma, refine=True, gap=0.1)
    for dtype in (np.float32, np.float64):
        _fit("cpu", in_rounds, 2, 2, partial(_as_gram, dtype), kernel="precomputed", refine=True, tol=0.1)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "rows.libsvm").write_text("1 1:0.5 2:1\n-1 2:0.5\n")
        read_dataset(path)


def _in_half_precision(X: Array) -> HeldRows:
    return HeldRows(X.astype(np.float16).view(np.uint16), "float16")


def _among_zeros(X: Array) -> SparseRows:
    return dataclasses.replace(SparseRows.of(X.astype(np.float32)), width=1 << 12)


def _as_gram(dtype: Any, X: Array) -> Array:
    gram: Array = (X @ X.T).astype(dtype)
    return gram


def _fit(device: Device, rows: int, features: int, classes: int, form: Callable[[Any], Matrix], **params: Any) -> None:
    y = np.arange(rows) % classes
    X = form(np.random.default_rng(0).normal(size=(rows, features)) + 4 * y[:, None])
    model = train(MemoryDataset(Chunk(X, y)), Plan(params=Params(random_state=0, **params)), Runner(device))
    Predictor(model, device).predict(X[:2], probabilities=model.sigmoids is not None)
