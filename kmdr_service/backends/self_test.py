"""A small job that touches every compiled routine of a backend and checks its answer."""

import numpy as np

from kmdr_service.backends.kernels import InputTransform, Kernel
from kmdr_service.backends.protocol import Backend, Groups
from kmdr_service.backends.qp import BlockStop, QPBatch
from kmdr_service.backends.rounds import BINS, Cut, Round


def exercise(backend: Backend) -> None:
    X = np.linspace(-1, 1, 16).reshape(8, 2)
    batch = QPBatch.zeros(1, len(X))
    batch.rows[0], batch.lengths[0] = np.arange(len(X)), len(X)
    batch.p[0] = np.sign(X[:, 0])
    batch.lo[0], batch.hi[0] = np.minimum(batch.p, 0), np.maximum(batch.p, 0)
    for dtype in (np.float32, np.float64):
        rows = backend.load(X.astype(dtype), InputTransform(Kernel("rbf"), np.zeros(2), np.ones(2)), precise=False)
    solution = backend.solve(rows, batch, BlockStop(1e-3, 1000))
    sums = backend.expansion(rows, Groups.nonzero(batch.rows, solution.beta)).evaluate(rows)
    if not np.allclose(batch.p - sums[0], solution.g, atol=1e-4):
        raise RuntimeError(f"{backend.description} gave a wrong answer to a test problem")
    state = backend.start(rows, batch)
    state.status()
    everything = Cut.before(BINS)
    state.advance(Round((everything, everything), 2, len(X) // 2, True, 1, 0, 1.0, BlockStop(1e-3, 9, reduction=0.1)))
    state.status()
