"""x"""

from dataclasses import dataclass
from typing import Literal, get_args

from kmdr_service.arrays import Floats

KernelName = Literal["linear", "poly", "rbf", "sigmoid"]
LINEAR, POLY, RBF, SIGMOID = range(4)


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
class InputTransform:
    """How a backend sees rows: as `x = (row - offset) * factor`, worked out in float64.

    Scaling, centring and gamma are all folded in, so that the kernels are `x.z`, `(x.z + coef0)^degree`,
    `2^(x.z - |x|²/2 - |z|²/2)` and `tanh(x.z + coef0)`.
    """

    kernel: Kernel
    offset: Floats
    factor: Floats
