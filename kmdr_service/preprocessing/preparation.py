"""From the coded matrix that `data.columns` describes to the features that scaling and the kernel see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, get_args

from pydantic import Field

from kmdr_service.arrays import Array, Matrix
from kmdr_service.backends.sparse.matrix import as_dense
from kmdr_service.data.columns import Columns
from kmdr_service.preprocessing.dates import DateParts
from kmdr_service.preprocessing.fill import Fill
from kmdr_service.preprocessing.one_hot import OneHot
from kmdr_service.preprocessing.ranks import Ranks
from kmdr_service.preprocessing.step import Feature, OnnxOperator, Wanted

AnyStep = Fill | DateParts | Ranks | OneHot  # in the order that they run; the one that widens rows most comes last
StoredStep = Annotated[AnyStep, Field(discriminator="step")]


@dataclass(frozen=True)
class Preparation:
    """Steps that were fitted on training rows. A model keeps them, and its support vectors as they were before."""

    steps: Sequence[AnyStep] = ()

    @classmethod
    def fit(cls, X: Array, columns: Columns, wanted: Wanted) -> "Preparation":
        """`X` is (rows, coded columns), and holds training rows only."""
        steps: list[AnyStep] = []
        features = coded_features(columns, X.shape[1])
        for kind in get_args(AnyStep):
            if step := kind.fit(X, features, wanted):
                steps.append(step)
                features = step.describe(features)
                X = X if kind is get_args(AnyStep)[-1] else step.apply(X)
        return cls(tuple(steps))

    @property
    def fills(self) -> bool:
        """Whether it takes blanks, and values of a category that training never saw."""
        return any(isinstance(step, Fill) for step in self.steps)

    @property
    def changes_full_rows(self) -> bool:
        return any(not isinstance(step, Fill) or step.flagged for step in self.steps)

    def apply(self, X: Matrix) -> Matrix:
        for step in self.steps:
            X = step.apply(as_dense(X))
        return X

    def features(self, columns: Columns, width: int) -> list[Feature]:
        """The columns that `apply` gives for a coded matrix of this width."""
        features = coded_features(columns, width)
        for step in self.steps:
            features = step.describe(features)
        return features

    def onnx(self, op: OnnxOperator, X: str) -> str:
        for step in self.steps:
            X = step.onnx(op, X)
        return X


def coded_features(columns: Columns, width: int) -> list[Feature]:
    features: list[Feature] = []
    for name in columns.names or (f"column {number}" for number in range(1, width + 1)):
        if (values := columns.categories.get(name)) is not None:
            done = (f"one-hot, {len(values)} value{'s' * (len(values) != 1)}",)
            features += [Feature(name, f"{name}={value}", "indicator", done=done) for value in values]
        elif name in columns.levels:
            features.append(Feature(name, name, "code", columns.levels[name]))
        else:
            features.append(Feature(name, name, "date" if name in columns.dates else "number"))
    return features
