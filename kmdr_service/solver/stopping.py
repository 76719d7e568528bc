"""What a caller tells a solve: when to stop, and whom to inform on the way."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.qp import PairSelection
from kmdr_service.runtime.clock import worked
from kmdr_service.solver.certificate import GapPoint


@dataclass(frozen=True)
class Stopping:
    tol: float  # the violation to get under
    gap: float  # the relative duality gap that also ends a solve in rounds; 0 for none
    deadline: float  # on the job's clock of working time, `runtime.clock`
    selection: PairSelection
    seed: int
    steps_a_variable: float = math.inf  # for a fit that is only worth having if it is cheap
    has_one_thread: bool = False  # as beside other solves; the result then does not depend on the number of threads
    max_steps: float = math.inf  # for each QP; in rounds, of each round's slowest block

    def after_steps(self, steps: Array) -> "Stopping":
        """For a solve that goes on from one which took these."""
        return replace(self, max_steps=max(self.max_steps - steps.max(), 1))

    def with_share_of_time(self, share: float) -> "Stopping":
        now = worked()
        return replace(self, deadline=min(now + (self.deadline - now) * share, self.deadline))


@dataclass
class Observer:
    check: Callable[[], None]  # called at least every second or so; it raises to cancel

    def after_round(self, point: GapPoint, multipliers: Callable[[], Floats]) -> None:
        self.check()
