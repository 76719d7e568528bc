"""Scaling the features. It is affine, so backends apply it as they load rows, and no scaled copy is ever made."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.kernels import InputTransform, Kernel
from kmdr_service.backends.sparse.rows import HEAD_SHARE, MOST_HEAD, SparseTransform
from kmdr_service.data.moments import Moments, SparseMoments

ScalingName = Literal["standard", "minmax", "numeric", "rank"]


@dataclass(frozen=True, eq=False)
class Scaling:
    """The kernel sees `(x - offset) * factor`; both are (features,)."""

    offset: Floats
    factor: Floats

    @classmethod
    def fit(cls, kind: ScalingName, moments: Moments, words: int = 0) -> "Scaling":
        """Standard scores, or minmax. Numeric and rank leave 0/1 features alone. A constant feature is shifted only.

        The last `words` features, of sparse rows, stay as they are.
        """
        if isinstance(moments, SparseMoments):
            listing, scaling = moments.listing, cls.identity(moments.width)
            listing = listing[:, listing[0] < moments.width - words]
            used, columns = cls.fit(kind, Moments(moments.count, *listing[2:])), listing[0].astype(np.intp)
            scaling.offset[columns], scaling.factor[columns] = used.offset, used.factor
            return scaling
        offset, unit = moments.mean, np.sqrt(moments.variance)
        if kind == "minmax":
            offset, unit = moments.low, moments.high - moments.low
        elif kind != "standard":
            is_flag = is_zero_or_one(moments)
            offset, unit = np.where(is_flag, 0.0, offset), np.where(is_flag, 1.0, unit)
        return cls(offset, 1 / np.where((moments.high > moments.low) & (unit > 1e-150), unit, 1.0))

    @classmethod
    def identity(cls, features: int) -> "Scaling":
        return cls(np.zeros(features), np.ones(features))

    def weighted(self, weights: Floats) -> "Scaling":
        return Scaling(self.offset, self.factor * weights)

    def apply(self, X: Array) -> Floats:
        scaled: Floats = (X - self.offset) * self.factor
        return scaled

    def onnx(self, op: Callable[..., str], X: str) -> str:
        return op("Mul", op("Sub", X, self.offset), self.factor)

    def unscaled(self, weights: Floats, intercept: Floats) -> tuple[Floats, Floats]:
        """The linear functions (outputs, features) of scaled rows, as functions of the rows as given."""
        weights = weights * self.factor
        return weights, intercept - weights @ self.offset


def is_zero_or_one(moments: Moments) -> Array:
    """Values from 0 to 1 reach the variance mean (1 - mean) only if none lies in between."""
    largest = moments.mean * (1 - moments.mean)
    found: Array = np.isin([moments.low, moments.high], (0, 1)).all(axis=0) & (moments.variance >= largest * (1 - 1e-9))
    return found


def scaled_in_use(moments: SparseMoments, scaling: Scaling | None) -> tuple[Floats, Floats]:
    """The means and variances of the columns that are not all zeros, after scaling. It leaves the others at zero."""
    columns, _, means, variances = moments.listing[:4]
    if not scaling:
        return means, variances
    offset, factor = (part[columns.astype(np.intp)] for part in (scaling.offset, scaling.factor))
    return (means - offset) * factor, variances * factor**2


def gamma_for_scale(moments: Moments, scaling: Scaling | None) -> float:
    """1 / (features * the variance of all the scaled values together), as in scikit-learn."""
    if isinstance(moments, SparseMoments):
        means, variances = scaled_in_use(moments, scaling)
        mean = means.sum() / moments.width
        total = float(variances.sum() + ((means - mean) ** 2).sum() + (moments.width - len(means)) * mean**2)
        return 1 / total if total / moments.width > 1e-250 else 1.0
    means = scaling.apply(moments.mean) if scaling else moments.mean
    variance = float((moments.variance * (scaling.factor**2 if scaling else 1)).mean() + (means - means[0]).var())
    return 1 / (len(means) * variance) if variance > 1e-250 else 1.0


def input_transform(kernel: Kernel, scaling: Scaling | None, moments: Moments) -> InputTransform:
    """How a backend is to load rows that have these moments."""
    if isinstance(moments, SparseMoments):
        return _sparse_transform(kernel, scaling or Scaling.identity(1), moments)
    scaling = scaling or Scaling.identity(len(moments.mean))
    offset = scaling.offset
    if kernel.is_radial:
        # Distances ignore a shift, and centred rows round less. Columns around zero stay, so sparse rows stay sparse.
        offset = np.where(moments.mean**2 > moments.variance / 4, moments.mean, 0.0)
    return InputTransform(kernel, offset, scaling.factor * kernel.input_factor)


def _sparse_transform(kernel: Kernel, scaling: Scaling, moments: SparseMoments) -> SparseTransform:
    """Only columns far from zero are centred. Those are in at least four rows out of five, so it adds few entries."""
    columns, counts, means, variances = moments.listing[:4]
    commonest = np.flatnonzero(counts >= HEAD_SHARE * moments.count)
    commonest = np.sort(commonest[np.argsort(-counts[commonest], kind="stable")[:MOST_HEAD]])
    is_far = means[commonest] ** 2 > 4 * variances[commonest]
    head = columns[np.concatenate([commonest[is_far], commonest[~is_far]])].astype(np.int32)
    centred, offset = head[: is_far.sum()], np.zeros(1)
    if kernel.is_radial:
        centre = means[commonest[is_far]]
    elif scaling.offset.any():
        centre, offset = scaling.offset[centred], scaling.offset.copy()
        offset[centred] = 0
    else:
        head, centre = np.sort(head), np.zeros(0)
    entries_a_row = counts.sum() / max(moments.count, 1)
    return SparseTransform(kernel, offset, scaling.factor * kernel.input_factor, head, centre, entries_a_row)
