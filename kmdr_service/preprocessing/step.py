"""What a step of preparation is. A new one is a file beside this, and an entry in `preparation.AnyStep`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.errors import InvalidInput

FeatureKind = Literal["number", "date", "wave", "code", "indicator", "text"]
OnnxOperator = Callable[..., str]  # adds a node to a graph and returns its result's name; an array is a constant


class Feature(NamedTuple):
    """One column of the matrix between two steps."""

    source: str  # the table's column that it was made from
    name: str
    kind: FeatureKind
    values: Sequence[str] = ()  # what the codes of a category stand for
    done: tuple[str, ...] = ()  # a phrase for the report from each step that changed it
    words: int = 0  # of a text, which is all zeros itself: how many features its words have after the table's last

    def after(self, phrase: str) -> "Feature":
        return self._replace(done=(*self.done, phrase))

    def derived(self, part: str, kind: FeatureKind) -> "Feature":
        return Feature(self.source, f"{self.name}{part}", kind)


class Wanted(NamedTuple):
    """What the training parameters ask of the steps."""

    fill: bool
    ranks: bool


class Step(ABC):
    """A fitted map from one matrix to another, row by row. Each is a dataclass whose fields go into the model file."""

    title: ClassVar[str]  # for a format that cannot hold the step

    @classmethod
    @abstractmethod
    def fit(cls, X: Array, features: Sequence[Feature], wanted: Wanted) -> Self | None:
        """From training rows X (rows, len(features)); None if there is nothing to do."""

    @abstractmethod
    def describe(self, features: Sequence[Feature]) -> list[Feature]:
        """The columns that `apply` gives. Raises InvalidInput if the step does not suit `features`."""

    @abstractmethod
    def apply(self, X: Array) -> Array:
        """Never changes X, and works in float64 wherever it does arithmetic."""

    @abstractmethod
    def onnx(self, op: OnnxOperator, X: str) -> str:
        """`apply` as ONNX nodes, in float64."""

    def _require(self, is_consistent: object) -> None:
        if not is_consistent:
            raise InvalidInput(f"its step of preparation, {self.title}, does not suit its columns")


def places_of(features: Sequence[Feature], *kinds: FeatureKind) -> list[int]:
    return [place for place, feature in enumerate(features) if feature.kind in kinds]


def onnx_columns(op: OnnxOperator, X: str, places: Sequence[int]) -> str:
    return op("Gather", X, np.array(places, np.int64), axis=1)


def onnx_number(op: OnnxOperator, condition: str) -> str:
    return op("Where", condition, 1.0, 0.0)
