"""Gradients of a decision function `f(x) = sum_j c_j K(x, z_j)` with a radial kernel, as kernel sums.

The gradient of K in x is `s (z - x)`, where the slope s is again a kernel: the RBF kernel itself, or
`ExponentialSlope`. So it takes one sum with the coefficients c_j, and one with c_j z_j for each feature.
"""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.kernels import ExponentialSlope, InputTransform
from kmdr_service.backends.protocol import Backend, Groups

_COEFFICIENT_BYTES = 64 << 20


def gradients(backend: Backend, transform: InputTransform, vectors: Array, groups: Groups, X: Array) -> Floats:
    """(groups, features, len(X)): df/dx at the rows X, for the f of each group of `vectors`."""
    slopes = _Slopes(backend, transform, vectors, groups, X)
    parts = [linear - plain * slopes.x[:, some].T for some, plain, linear in slopes.sums()]
    found: Floats = np.concatenate(parts, axis=1) * slopes.scale[:, None]
    return found


def stretch_gradients(
    backend: Backend, transform: InputTransform, vectors: Array, groups: Groups, X: Array, weights: Floats
) -> Floats:
    """(features,): how `sum(weights * f(X))` changes with the logarithm of each feature's factor.

    `weights` is (groups, len(X)). The result is `-sum_ij weights_i c_j s_ij (x_i - z_j)²`, with the square expanded.
    """
    slopes = _Slopes(backend, transform, vectors, groups, X)
    everything = Groups(np.array([0, len(X)]), np.arange(len(X)), weights)
    at_vectors = backend.expansion(slopes.queries, everything).evaluate(slopes.rows)[0]
    own = at_vectors[np.repeat(np.arange(len(groups)), np.diff(groups.starts)), np.arange(len(slopes.z))]
    total = np.einsum("j,jf,jf->f", own * groups.coefficients[0], slopes.z, slopes.z)
    for some, plain, linear in slopes.sums():
        x = slopes.x[:, some]
        total[some] += np.einsum("i,if,if->f", (weights * plain[:, 0]).sum(axis=0), x, x)
        total[some] -= 2 * np.einsum("fi,if->f", np.einsum("gfi,gi->fi", linear, weights), x)
    found: Floats = -total * slopes.scale
    return found


class _Slopes:
    def __init__(self, backend: Backend, transform: InputTransform, vectors: Array, groups: Groups, X: Array) -> None:
        self.scale = math.log(2) * transform.factor**2
        if transform.kernel.name == "exponential":
            transform, self.scale = (
                dataclasses.replace(transform, kernel=ExponentialSlope("exponential")),
                self.scale / 2,
            )
        self._backend, self._groups, vectors = backend, groups.in_order(), vectors[groups.indices]
        self.rows, self.queries = (backend.load(part, transform, precise=False) for part in (vectors, X))
        self.z, self.x = (part - transform.offset.astype(part.dtype) for part in (vectors, X))

    def sums(self) -> Iterator[tuple[slice, Floats, Floats]]:
        """For a few features at a time: the sums with c (groups, 1, rows), and with c z (groups, features, rows)."""
        c = self._groups.coefficients.astype(np.float32)
        step = max(1, _COEFFICIENT_BYTES // (8 * max(len(self.z), len(self._groups) * len(self.x))))
        for first in range(0, len(self.scale), step):
            z = self.z[:, first : first + step].T
            sets = np.empty((1 + len(z), c.shape[1]), np.float32)
            sets[0] = c
            np.multiply(z, c, out=sets[1:])
            groups = dataclasses.replace(self._groups, coefficients=sets)  # type: ignore[arg-type]
            sums = self._backend.expansion(self.rows, groups).evaluate(self.queries)
            yield slice(first, first + step), sums[:, :1], sums[:, 1:]
