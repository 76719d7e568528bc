"""x"""

from dataclasses import dataclass

from kmdr_service.arrays import Array, Floats


@dataclass(frozen=True, eq=False)
class Scaling:
    """The kernel sees `(x - offset) * factor`."""

    offset: Floats
    factor: Floats

    def apply(self, X: Array) -> Floats:
        scaled: Floats = (X - self.offset) * self.factor
        return scaled
