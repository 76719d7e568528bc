"""The kernel functions: their names, and what the layers above need to know of each.

Their formulas are in `cpu/sums.py` and `cuda/kernels/rows.cuh`, on rows x and z that gamma has been folded into:

    linear  x.z                  poly  (x.z + coef0)^degree          sigmoid  tanh(x.z + coef0)
    rbf     2^(-|x - z|² / 2)    exponential  2^(-r), where r² = |x - z|² / 2

A precomputed kernel has no formula: see `precomputed.py`.
"""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from kmdr_service.arrays import Floats

KernelName = Literal["linear", "poly", "rbf", "sigmoid", "exponential", "precomputed"]
# Compiled code knows a kernel by its position above. CUDA gets each as a define, under its name in capitals.
LINEAR, POLY, RBF, SIGMOID, EXPONENTIAL = range(5)
SLOPE = EXPONENTIAL + 1  # `ExponentialSlope`, which no model has
RADIAL = (RBF, EXPONENTIAL, SLOPE)  # functions of |x - z| alone; the others are functions of x.z
# Fast code gets |x - z|² from products, which cancel where rows are close, and a square root magnifies that error.
# Under this share of |x|², it works the distance out again from the differences.
NEAR = 2.0**-9
LEAST_SLOPE_DISTANCE = 1e-4  # r; nearer rows count as equal


@dataclass(frozen=True)
class Kernel:
    name: KernelName
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    @property
    def code(self) -> int:
        """A precomputed kernel is the product of a row of kernel values with a unit row."""
        return LINEAR if self.name == "precomputed" else get_args(KernelName).index(self.name)

    @property
    def is_radial(self) -> bool:
        return self.code in RADIAL

    @property
    def is_definite(self) -> bool:
        """Known to be positive semi-definite, without which a duality gap proves nothing."""
        may_be_indefinite = self.name in ("sigmoid", "precomputed")
        return not may_be_indefinite and not (self.name == "poly" and self.coef0 < 0 and self.degree > 1)

    @property
    def input_factor(self) -> float:
        """Rows are multiplied by this, which folds gamma into them."""
        if self.name == "rbf":
            return math.sqrt(2 * self.gamma * math.log2(math.e))
        if self.name == "exponential":
            return math.sqrt(2) * self.gamma * math.log2(math.e)
        return 1 if self.name == "linear" else math.sqrt(self.gamma)

    def magnitude(self, largest_square: float) -> float:
        """How large the numbers are from which a kernel value is made, or by which its rounding is multiplied."""
        if self.name == "exponential":
            return 6 * math.sqrt(largest_square)  # its rounding is greatest for rows just beyond NEAR
        if self.name != "poly":
            return largest_square / 2 if self.is_radial else largest_square
        with np.errstate(over="ignore"):
            return max(self.degree, 1) * float(np.float64(largest_square + abs(self.coef0)) ** self.degree)


class ExponentialSlope(Kernel):
    """The exponential kernel divided by r, and 0 at its kink: its gradient in x is this times a multiple of z - x."""

    @property
    def code(self) -> int:
        return SLOPE


@dataclass(frozen=True, eq=False)
class InputTransform:
    """A backend sees `x = (row - offset) * factor`, worked out in float64. It folds in scaling, centring and gamma."""

    kernel: Kernel
    offset: Floats
    factor: Floats

    @property
    def row_values(self) -> int:
        """The numbers that a loaded row holds, for budgets of memory and time."""
        return len(self.factor)
