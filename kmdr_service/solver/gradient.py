"""Gradients of a decision function with a radial kernel, each as one more kernel sum."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.kernels import ExponentialSlope, InputTransform
from kmdr_service.backends.protocol import Backend, Groups

_COEFFICIENT_BYTES = 64 << 20


def gradients(backend: Backend, transform: InputTransform, vectors: Array, groups: Groups, X: Array) -> Floats:
    """(groups, features, len(X)): df/dx at the rows X, for each group's `f(x) = sum_j c_j K(x, vectors[j])`."""
    return np.concatenate(list(_moments(backend, transform, vectors, groups, X, 1)), axis=1)


def stretch_gradients(
    backend: Backend, transform: InputTransform, vectors: Array, groups: Groups, X: Array, weights: Floats
) -> Floats:
    """(features,): how `sum(weights * f(X))` changes with the logarithm of each feature's factor.

    `weights` is (groups, len(X)), and f is as in `gradients`.
    """
    parts = _moments(backend, transform, vectors, groups, X, 2)
    return -np.concatenate([np.einsum("gfi,gi->f", moment, weights) for moment in parts])


def _moments(
    backend: Backend, transform: InputTransform, vectors: Array, groups: Groups, X: Array, order: int
) -> Iterator[Floats]:
    """`sum_j c_j s(x, z_j) (z_j - x)^order` for a few features at a time, where the gradient of K is `s (z - x)`.

    For a radial kernel the slope s is again a kernel: the RBF kernel itself, or `ExponentialSlope`. So these are
    kernel sums, with the powers of each feature of z among the coefficients.
    """
    kernel, constant = transform.kernel, math.log(2)
    if kernel.name == "exponential":
        transform, constant = dataclasses.replace(transform, kernel=ExponentialSlope(kernel.name)), constant / 2
    vectors, groups = vectors[groups.indices], groups.in_order()
    rows, queries = (backend.load(part, transform, precise=False) for part in (vectors, X))
    step = max(1, _COEFFICIENT_BYTES // (8 * order * max(len(vectors), len(groups) * len(X))))
    for first in range(0, X.shape[1], step):
        some = slice(first, first + step)
        z, x = ((part[:, some] - transform.offset[some]).T for part in (vectors, X))
        powers = np.vstack([np.ones(len(vectors)), z] + [z * z] * (order - 1))
        sums = backend.expansion(rows, dataclasses.replace(groups, coefficients=powers * groups.coefficients)).evaluate(
            queries
        )
        plain, linear, square = sums[:, :1], sums[:, 1 : 1 + len(z)], sums[:, 1 + len(z) :]
        moment = linear - plain * x if order == 1 else square - x * (2 * linear - plain * x)
        yield moment * (constant * transform.factor[some] ** 2)[:, None]
