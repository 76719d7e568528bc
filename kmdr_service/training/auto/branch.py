"""One line of the search: a kernel and a scaling, and how far its numbers and feature weights have come."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.kernels import Kernel
from kmdr_service.data.subset import SubsetStatistics
from kmdr_service.preprocessing.scaling import is_zero_or_one
from kmdr_service.training.kernel import FittedKernel
from kmdr_service.training.params import Params
from kmdr_service.training.report import AutoTrial


class Point(NamedTuple):
    C: float  # its logarithm to base 2
    gamma: float  # that of gamma (for the exponential kernel, its square) times the total variance
    epsilon: float = 0.0


class Tried(NamedTuple):
    point: Point
    is_weighted: bool
    loss: float


_STARTS = {"exponential": Point(4, -3), "rbf": Point(2, -1)}
_LOWEST, _HIGHEST = -10, 10
# Along the valley of good points, a wider kernel wants a larger C.
_DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1))


@dataclass(frozen=True, eq=False)
class Branch:
    given: Params  # the caller's
    params: Params  # with this branch's kernel and scaling
    fitted: FittedKernel
    is_regression: bool
    mean_weight: float  # of a row; a point's C is for rows of weight 1
    sources: list[str]  # the column behind each feature
    point: Point
    weights: Floats  # on top of the scaling
    is_weighted: bool = False
    # From its last climb:
    loss: float = math.inf
    tried: Sequence[Tried] = ()
    fit_seconds: float = 0.0
    device: str = "cpu"

    @classmethod
    def all_for(cls, given: Params, statistics: SubsetStatistics, mean_weight: float = 1.0) -> list["Branch"]:
        branches, dataset, is_regression = [], statistics.dataset, not statistics.subset.by_class
        for scaling in [given.scaling] if given.is_set("scaling") else ["numeric", "rank"]:
            for kernel in [given.kernel] if given.is_set("kernel") else _STARTS:
                params = given.model_copy(update={"kernel": kernel, "scaling": scaling})
                fitted = FittedKernel.fit(params, statistics)
                sources = [it.source for it in fitted.preparation.features(dataset.columns, dataset.n_features)]
                start = _STARTS.get(kernel, Point(0, 0))
                branches.append(
                    cls(given, params, fitted, is_regression, mean_weight, sources, start, np.ones(len(sources)))
                )
            if is_zero_or_one(fitted.moments).all():  # then ranks change nothing
                break
        return branches

    def is_free(self, name: str) -> bool:
        applies = {"gamma": self.params.kernel != "linear", "epsilon": self.is_regression}.get(name, True)
        return applies and not self.given.is_set(name)

    @cached_property
    def _variances(self) -> Floats:
        scaling = self.fitted.scaling
        return self.fitted.moments.variance * (scaling.factor**2 if scaling else 1.0)

    @property
    def learns_weights(self) -> bool:
        is_radial = self.fitted.transform.kernel.is_radial
        return is_radial and self.is_free("feature_weights") and int((self._variances > 0).sum()) > 1

    def normalised(self, weights: Floats) -> Floats:
        """So that they leave the total variance as it is, and gamma keeps its meaning."""
        total = float(self._variances @ weights**2)
        return weights * math.sqrt(self._variances.sum() / total) if total else weights

    def kernel(self, point: Point) -> Kernel:
        kernel, gamma = self.fitted.transform.kernel, 2.0**point.gamma / (float(self._variances.sum()) or 1.0)
        gamma = _rounded(math.sqrt(gamma) if kernel.name == "exponential" else gamma)
        return dataclasses.replace(kernel, gamma=gamma) if self.is_free("gamma") else kernel

    def C_and_epsilon(self, point: Point) -> tuple[float, float]:
        C = _rounded(2.0**point.C / self.mean_weight) if self.is_free("C") else self.given.C
        return C, _rounded(point.epsilon) if self.is_free("epsilon") else self.given.epsilon

    def moved(self, point: Point, C: float, gamma: float) -> Point:
        moves = np.array([C * self.is_free("C"), gamma * self.is_free("gamma")])
        C, gamma = np.clip(point[:2] + moves, _LOWEST, _HIGHEST).tolist()
        return Point(C, gamma, point.epsilon)

    def neighbours(self, point: Point, step: float) -> list[Point]:
        # The exponential kernel changes little along the valley, and its width is the root of the point's gamma.
        is_exponential = self.params.kernel == "exponential"
        directions = _DIRECTIONS[:4] if is_exponential else _DIRECTIONS
        return list(
            dict.fromkeys(self.moved(point, C * step, it * step * (1 + is_exponential)) for C, it in directions)
        )

    def values(self, point: Point) -> dict[str, Any]:
        """The parameters at a point, but for the weights."""
        C, epsilon = self.C_and_epsilon(point)
        gamma = self.kernel(point).gamma if self.is_free("gamma") else self.given.gamma
        values = {"kernel": self.params.kernel, "scaling": self.params.scaling, "C": C, "gamma": gamma}
        return values | ({"epsilon": epsilon} if self.is_regression else {})

    def trials(self, rows: int) -> list[AutoTrial]:
        return [
            AutoTrial(rows=rows, params=self.values(point), weighted=is_weighted, loss=loss, kept=loss == self.loss)
            for point, is_weighted, loss in self.tried
        ]

    def feature_weights(self, statistics: SubsetStatistics) -> list[float] | dict[str, float] | None:
        """A list where the features are the columns, and else by name."""
        if not self.is_weighted:
            return self.given.feature_weights
        dataset, weights = statistics.dataset, [_rounded(weight) for weight in self.weights.tolist()]
        features = self.fitted.preparation.features(dataset.columns, dataset.n_features)
        if not dataset.columns.names and len(features) == dataset.n_features:
            return weights
        # A value or a blank that only other rows have takes its column's weight.
        by_column: dict[str, list[float]] = {}
        for feature, weight in zip(features, weights, strict=True):
            by_column.setdefault(feature.source, []).append(weight)
        least = {name: min(own) for name, own in by_column.items()}
        return least | {feature.name: weight for feature, weight in zip(features, weights, strict=True)}


def _rounded(value: float) -> float:
    """Short enough to read and to type."""
    return float(f"{value:.3g}")
