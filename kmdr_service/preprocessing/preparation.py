"""From the coded matrix that `data.columns` describes to the features that scaling and the kernel see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, get_args

from pydantic import Field

from kmdr_service.arrays import Matrix
from kmdr_service.backends.sparse.matrix import SparseRows, as_dense
from kmdr_service.data.columns import Columns
from kmdr_service.preprocessing.dates import DateParts
from kmdr_service.preprocessing.fill import Fill
from kmdr_service.preprocessing.one_hot import OneHot
from kmdr_service.preprocessing.ranks import Ranks
from kmdr_service.preprocessing.step import Feature, OnnxOperator, Wanted
from kmdr_service.preprocessing.tf_idf import TfIdf

AnyStep = Fill | DateParts | Ranks | OneHot | TfIdf  # in the order that they run; those that widen rows most are last
StoredStep = Annotated[AnyStep, Field(discriminator="step")]


@dataclass(frozen=True)
class Preparation:
    """Steps that were fitted on training rows. A model keeps them, and its support vectors as they were before."""

    steps: Sequence[AnyStep] = ()

    @classmethod
    def fit(cls, X: Matrix, columns: Columns, wanted: Wanted) -> "Preparation":
        """`X` is (rows, coded columns), and holds training rows only."""
        steps: list[AnyStep] = []
        features, table = coded_features(columns, X.shape[1]), columns.table_part(X)
        words = X.between(table.shape[1], X.shape[1]) if columns.texts else None
        for kind in get_args(AnyStep):
            if step := kind.fit(words if kind is TfIdf else table, features, wanted):
                steps.append(step)
                features = step.describe(features)
                table = table if kind in (OneHot, TfIdf) else step.apply(table)
        return cls(tuple(steps))

    @property
    def fills(self) -> bool:
        """Whether it takes blanks, and values of a category that training never saw."""
        return any(isinstance(step, Fill) for step in self.steps)

    @property
    def changes_full_rows(self) -> bool:
        return any(not isinstance(step, Fill) or step.flagged for step in self.steps)

    def apply(self, X: Matrix) -> Matrix:
        if self.steps and isinstance(text := self.steps[-1], TfIdf):
            X, first = SparseRows.of(X), X.shape[1] - text.width
            table = Preparation(self.steps[:-1]).apply(X.between(0, first).dense())
            return SparseRows.of(table).beside(text.apply(X.between(first, X.width)))
        for step in self.steps:
            X = step.apply(as_dense(X))
        return X

    def features(self, columns: Columns, width: int) -> list[Feature]:
        """The columns that `apply` gives for a coded matrix of this width, but for the hashed words."""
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
        elif name in columns.texts:
            features.append(Feature(name, name, "text", words=columns.texts[name]))
        elif name in columns.levels:
            features.append(Feature(name, name, "code", columns.levels[name]))
        else:
            features.append(Feature(name, name, "date" if name in columns.dates else "number"))
    return features
