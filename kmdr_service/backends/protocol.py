"""What a backend supplies: rows on its device, batched SMO, kernel sums and the state of a QP in rounds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.kernels import InputTransform, Kernel  # noqa: F401 - released pickles name Kernel here
from kmdr_service.backends.qp import BlockSolution, BlockStop, QPBatch
from kmdr_service.backends.rounds import Costs, State, coprime_near

Device = Literal["auto", "cpu", "cuda"]


@dataclass(frozen=True, eq=False)
class Groups:
    """Group i is the rows `indices[starts[i]:starts[i + 1]]`, with the same columns of `coefficients`."""

    starts: Array
    indices: Array
    coefficients: Floats  # (sets of coefficients, len(indices))

    @classmethod
    def single(cls, indices: Array, coefficients: Floats) -> Self:
        """In an order that mixes the signs of rows that come class by class; that keeps float32 partial sums small."""
        order = np.arange(len(indices)) * coprime_near(len(indices)) % max(len(indices), 1)
        return cls(np.array([0, len(indices)]), indices[order], coefficients[order][None])

    @classmethod
    def nonzero(cls, indices: Array, coefficients: Floats) -> Self:
        """A group for each row of the two matrices, without its zeros."""
        used = np.flatnonzero(coefficients != 0)
        starts = used.searchsorted(np.arange(len(indices) + 1) * indices.shape[1])
        return cls(starts, indices.take(used), coefficients.take(used)[None])

    def take(self, which: Array) -> "Groups":
        counts = np.diff(self.starts)[which]
        starts = np.cumsum([0, *counts])
        places = np.repeat(self.starts[which] - starts[:-1], counts) + np.arange(starts[-1])
        return Groups(starts, self.indices[places], self.coefficients[:, places])

    def in_order(self) -> "Groups":
        """The same groups, over rows that have been taken at `indices`."""
        return Groups(self.starts, np.arange(len(self.indices)), self.coefficients)

    def __len__(self) -> int:
        return len(self.starts) - 1


class DeviceRows(Protocol):
    """Rows on the device: in float64 if `precise`, else with the accuracy of float32."""

    @property
    def precise(self) -> bool: ...
    @property
    def largest_square(self) -> float:
        """An upper bound of |x|²; not finite if a value was not."""

    def __len__(self) -> int: ...
    def take(self, indices: Array) -> Self: ...


class JoinableRows(DeviceRows, Protocol):
    """The rows of a backend that has one device."""

    def join(self, others: Sequence[Self]) -> Self:
        """These rows and then the others', which differ in their transform's offset and factor at most."""


class Expansion(Protocol):
    """Groups of rows and their coefficients, resident on the device."""

    @property
    def nbytes(self) -> int: ...
    def evaluate(self, queries: Any) -> Floats:
        """(groups, sets, queries): `sum_j c_j K(x_i, z_j)` for `DeviceRows` of the same transform and precision."""


class Backend(Protocol):
    """`rows` arguments are this backend's own `DeviceRows`."""

    device: str
    block_limit: int  # a QP of more variables is solved in rounds

    @property
    def description(self) -> str: ...
    def load(self, X: Any, transform: InputTransform, precise: bool) -> DeviceRows: ...
    def expansion(self, rows: Any, groups: Groups) -> Expansion: ...
    def batch_limit(self, width: int, precise: bool, steps: int) -> int:
        """How many QPs one `solve` of so many steps can take, within its memory and well under a second."""

    def solve(self, rows: Any, batch: QPBatch, stop: BlockStop) -> BlockSolution:
        """Run SMO on each QP."""

    def start(self, rows: Any, qp: QPBatch) -> State:
        """The state of one QP of any size, to be solved in rounds."""

    def side_by_side(self, work: Callable[[int], None], count: int, rows: Any, variables: int) -> None:
        """Call `work(i)` for each i below `count`, several at once. Each solves up to so many variables in rounds."""

    def costs(self, rows: Any) -> Costs: ...
    def free_bytes(self) -> int: ...
    def release_memory(self, beyond: float = 0.0) -> None:
        """Give back the memory that is kept for reuse, if it is more than this share of the device's."""

    def warm_up(self) -> None: ...
