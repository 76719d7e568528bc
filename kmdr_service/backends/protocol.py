"""What a backend supplies. Every task is the same quadratic programme over signed multipliers:

    maximise  p.beta - beta.K.beta / 2    with  lo <= beta <= hi  and  sum(beta) fixed;    g = p - K beta

It is solved when the violation, `max g[beta < hi] - min g[beta > lo]`, is under the tolerance.
"""

from dataclasses import dataclass
from typing import Literal

Device = Literal["auto", "cpu", "cuda"]
KernelName = Literal["linear", "poly", "rbf", "sigmoid"]
PairSelection = Literal["second_order", "first_order", "adaptive"]


@dataclass(frozen=True)
class Kernel:
    name: KernelName
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
