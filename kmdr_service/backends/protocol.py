"""What a backend supplies. Every task is the same quadratic programme over signed multipliers:

    maximise  p.beta - beta.K.beta / 2    with  lo <= beta <= hi  and  sum(beta) fixed;    g = p - K beta

It is solved when the violation, `max g[beta < hi] - min g[beta > lo]`, is under the tolerance.
"""

from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self, get_args

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.rounds import Costs, State, coprime_near

Device = Literal["auto", "cpu", "cuda"]
KernelName = Literal["linear", "poly", "rbf", "sigmoid"]
PairSelection = Literal["second_order", "first_order", "adaptive"]

# Compiled code knows kernels and selections by their position in the lists above.
LINEAR, POLY, RBF, SIGMOID = range(4)
SECOND_ORDER, FIRST_ORDER, ADAPTIVE = range(3)


@dataclass(frozen=True)
class Kernel:
    name: KernelName
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    @property
    def code(self) -> int:
        return get_args(KernelName).index(self.name)

    @property
    def is_definite(self) -> bool:
        """Positive semi-definite, without which a duality gap proves nothing."""
        return self.name != "sigmoid" and not (self.name == "poly" and self.coef0 < 0 and self.degree > 1)


@dataclass(frozen=True, eq=False)
class Space:
    """How a backend sees rows: as `x = (row - offset) * factor`, worked out in float64.

    Scaling, centring and gamma are all folded in, so that the kernels are `x.z`, `(x.z + coef0)^degree`,
    `2^(x.z - |x|²/2 - |z|²/2)` and `tanh(x.z + coef0)`.
    """

    kernel: Kernel
    offset: Floats
    factor: Floats


@dataclass(frozen=True, eq=False)
class Batch:
    """Programmes side by side, each (programmes, width). Past its length a programme has lo = hi = beta = 0."""

    rows: Array  # int32: the row behind each variable
    p: Floats
    lo: Floats
    hi: Floats
    beta: Floats  # the start
    lengths: Array  # (programmes,) int32

    @classmethod
    def zeros(cls, programmes: int, width: int) -> Self:
        p, lo, hi, beta = np.zeros((4, programmes, width))
        return cls(np.zeros((programmes, width), np.int32), p, lo, hi, beta, np.zeros(programmes, np.int32))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, which: slice | Array) -> "Batch":
        return Batch(*(part[which] for part in (self.rows, self.p, self.lo, self.hi, self.beta, self.lengths)))


@dataclass(frozen=True)
class BlockStop:
    """A solve ends at a violation of `max(tol, reduction * the starting one)`, or after `max_steps`."""

    tol: float
    max_steps: int
    selection: PairSelection = "second_order"
    reduction: float = 0.0  # if 0, the end is confirmed on a recomputed gradient

    @property
    def selection_code(self) -> int:
        return get_args(PairSelection).index(self.selection)


@dataclass(frozen=True, eq=False)
class Solution:
    beta: Floats  # (programmes, width)
    g: Floats  # (programmes, width); recomputed from beta where `reduction` is 0, else undefined
    steps: Array  # (programmes,)
    gains: Floats  # (programmes,): the rise of the objective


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
        """A group for each line of the two matrices, without its zeros."""
        used = np.flatnonzero(coefficients != 0)
        starts = used.searchsorted(np.arange(len(indices) + 1) * indices.shape[1])
        return cls(starts, indices.take(used), coefficients.take(used)[None])

    def in_order(self) -> "Groups":
        """The same groups, over rows that have been taken at `indices`."""
        return Groups(self.starts, np.arange(len(self.indices)), self.coefficients)

    def __len__(self) -> int:
        return len(self.starts) - 1


class Rows(Protocol):
    """Rows on the device: in float64 if `precise`, else with the accuracy of float32."""

    @property
    def precise(self) -> bool: ...
    @property
    def largest_square(self) -> float:
        """An upper bound of |x|²; not finite if a value was not."""

    def __len__(self) -> int: ...
    def take(self, indices: Array) -> Self: ...


class Expansion(Protocol):
    """Groups of rows and their coefficients, resident on the device."""

    @property
    def nbytes(self) -> int: ...
    def evaluate(self, queries: Any) -> Floats:
        """(groups, sets, queries): `sum_j c_j K(x_i, z_j)` for `Rows` of the same space and precision."""


class Backend(Protocol):
    """`rows` arguments are this backend's own `Rows`."""

    device: str
    block_limit: int  # a programme of more variables is solved in rounds

    @property
    def description(self) -> str: ...
    def load(self, X: Any, space: Space, precise: bool) -> Rows: ...
    def expansion(self, rows: Any, groups: Groups) -> Expansion: ...
    def batch_limit(self, width: int, precise: bool, steps: int) -> int:
        """How many programmes one `solve` of so many steps can take, within its memory and well under a second."""

    def solve(self, rows: Any, batch: Batch, stop: BlockStop) -> Solution:
        """Run SMO on each programme."""

    def start(self, rows: Any, programme: Batch) -> State:
        """The state of one programme of any size, to be solved in rounds."""

    def costs(self, rows: Any) -> Costs: ...
    def free_bytes(self) -> int: ...
    def release_memory(self, beyond: float = 0.0) -> None:
        """Give back the memory that is kept for reuse, if it is more than this share of the device's."""

    def warm_up(self) -> None: ...
