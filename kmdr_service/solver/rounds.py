"""Refinement: rounds of pick, split, solve, join and update, until a recomputed gradient certifies the optimum."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.rounds import Costs, State, Status
from kmdr_service.runtime.clock import worked
from kmdr_service.solver.certificate import GapPoint, Solution, StopReason, gap_scale
from kmdr_service.solver.schedule import Schedule
from kmdr_service.solver.stopping import Observer, Stopping

MAX_ROUNDS = 50_000
# A run has stalled after so many rounds, and so many passes over the variables, without a lower gap, a lower
# violation or a noticeably higher objective. One pass over a large set can take hundreds of rounds.
_PATIENCE_ROUNDS, _PATIENCE_PASSES = 200, 20
_ROUGH_PATIENCE_ROUNDS = 40  # giving up costs no more than going on in float64
_FAILED_CERTIFICATES = 4  # recomputed gradients in a row that miss the goal: rounding is then as large as `tol`
_WORK_BEFORE_UNSHRINKING = 6  # times what unshrinking costs
_GAP_BEFORE_UNSHRINKING = 0.05  # of the gap when the state was shrunk
_AIM = 0.9  # of the tolerances, so that the recomputed gradient usually agrees at the first try


def solve_in_rounds(
    start: Callable[[Floats], State],
    beta: Floats,
    costs: Costs,
    stopping: Stopping,
    observer: Observer,
    is_rough: bool = False,
) -> Solution:
    """Solve one QP from the multipliers `beta`. `start` puts it on a backend at any multipliers.

    On a kernel that `is_rough`, rounding poses as a gain without end, so only a falling gap counts as progress.
    """
    state = start(beta)
    schedule = Schedule(costs, stopping.tol, stopping.selection, stopping.seed)
    passes = _PATIENCE_PASSES * len(beta) // (costs.lanes * costs.block)
    stalls = _StallDetector(max(_ROUGH_PATIENCE_ROUNDS if is_rough else _PATIENCE_ROUNDS, passes), is_rough)
    clock = _Clock(stopping.deadline)
    began, rounds, steps = time.perf_counter(), 0, 0
    status = whole = state.status()  # `whole` is the last status of all the variables
    dual, fresh = status.dual, True  # fresh: g was just recomputed, so it can certify
    shrunk: _Shrunk | None = None
    ending: StopReason | None = None
    while True:
        gap = min(status.gap / gap_scale(dual, status.gap, whole.mass, whole.spread), 1e300)
        point = GapPoint(seconds=time.perf_counter() - began, round=rounds, gap=gap, violation=status.violation)
        observer.after_round(point, state.multipliers)
        aim = 1.0 if fresh else _AIM
        reached = StopReason.GAP if gap < aim * stopping.gap else None
        if status.violation < aim * stopping.tol:
            reached = StopReason.TOL
        refresh_seconds = whole.active * max(whole.support, status.support) * costs.value + costs.round
        if not reached and not ending:
            clock.keep_if_best(dual + status.gap, state)
            if clock.is_up(refresh_seconds):
                ending = StopReason.TIME
            elif stalls.is_stalled(status, rounds):
                ending = StopReason.STALLED
            elif rounds >= MAX_ROUNDS or steps > stopping.steps_a_variable * len(beta) or steps >= stopping.max_steps:
                ending = StopReason.STEP_LIMIT
        stop = reached or ending
        if stop and fresh:
            b, offset = np.array([[status.threshold], [status.offset]])
            violation, last_gap, objective = np.array([[status.violation], [min(gap, 1.0)], [status.dual]])
            ends = (np.array([stop.place]), np.array([steps]), rounds)
            return Solution(state.multipliers()[None], b, offset, violation, last_gap, objective, *ends)

        if shrunk and not ending and (reached or shrunk.is_spent(status, whole, costs)):
            state.unshrink()
            status = whole = state.status()
            dual, shrunk = status.dual, None
            continue
        if stop:
            if stop is StopReason.TIME and clock.best is not None and not clock.is_at_best:
                del state
                state = start(clock.best)
            else:
                state.refresh()
            status = whole = state.status()
            dual, fresh, shrunk = status.dual, True, None
            stalls.restart(status, rounds, was_certificate=reached is not None)
            continue

        if shrinking := schedule.shrinking(status):
            state.shrink(*shrinking)
            status, shrunk = state.status(), shrunk or _Shrunk(status.gap)
        state.advance(schedule.plan(status, stopping.gap / max(gap, 1e-300), stopping.max_steps - steps))
        status, fresh, rounds = state.status(), False, rounds + 1
        steps += int(status.steps)
        clock.modelled += schedule.seconds(status)
        if not math.isfinite(status.gap):
            raise FloatingPointError("refinement produced a value that is not finite")
        if shrunk:
            shrunk.seconds += schedule.seconds(status)
            shrunk.moved += status.moved
        whole, dual = (whole, dual + status.gain) if shrunk else (status, status.dual)


@dataclass
class _Shrunk:
    """The rounds since the QP was shrunk."""

    first_gap: float
    seconds: float = 0.0
    moved: float = 0.0

    def is_spent(self, status: Status, whole: Status, costs: Costs) -> bool:
        """Whether it is time to look at the other variables, which may have begun to violate meanwhile."""
        unshrinking = whole.active * min(self.moved, status.support) * costs.value + costs.round
        return (
            self.seconds > _WORK_BEFORE_UNSHRINKING * unshrinking
            or status.gap < _GAP_BEFORE_UNSHRINKING * self.first_gap
        )


class _Clock:
    """Keeps to a deadline, and keeps the best point seen in case it comes."""

    def __init__(self, deadline: float) -> None:
        self._deadline, self._began = deadline, worked()
        self.modelled = 0.0  # the seconds that the rounds so far should have taken, by the backend's costs
        self.best: Floats | None = None
        self._best_primal, self.is_at_best = math.inf, False

    def keep_if_best(self, primal: float, state: State) -> None:
        # The primal objective is the training loss, which does not fall steadily from round to round.
        # Skip round 0: its multipliers are all zero, so it predicts a constant.
        self.is_at_best = self._deadline < math.inf and self.modelled > 0 and primal < self._best_primal
        if self.is_at_best:
            self.best, self._best_primal = state.multipliers(), primal

    def is_up(self, modelled_reserve: float) -> bool:
        """Whether to stop now, so as to leave time for a last step that the costs put at `modelled_reserve`."""
        now = worked()
        pace = (now - self._began) / self.modelled if self.modelled else 0.0
        return now + min(modelled_reserve, self.modelled) * pace > self._deadline


class _StallDetector:
    """Notices when rounds have stopped getting anywhere."""

    def __init__(self, patience: int, by_gap_alone: bool) -> None:
        self._patience, self._by_gap_alone = patience, by_gap_alone
        self._gap = self._violation = self._certified_gap = math.inf
        self._gain, self._last_progress, self._last_seen, self._failures = 0.0, 0, 0, 0

    def is_stalled(self, status: Status, rounds: int) -> bool:
        if rounds > self._last_seen:
            self._gain, self._last_seen = self._gain + status.gain, rounds
        has_moved = (
            status.gap < 0.95 * self._gap or status.violation < 0.95 * self._violation or self._gain > 0.01 * status.gap
        )
        if status.gap < 0.7 * self._gap if self._by_gap_alone else has_moved:
            self._gap, self._violation = min(self._gap, status.gap), min(self._violation, status.violation)
            self._gain, self._last_progress = 0.0, rounds
        return rounds - self._last_progress > self._patience or self._failures >= _FAILED_CERTIFICATES

    def restart(self, status: Status, rounds: int, was_certificate: bool) -> None:
        """After a refresh, which may show that things are worse than they seemed."""
        if was_certificate:
            self._failures = 0 if status.gap < 0.8 * self._certified_gap else self._failures + 1
            self._certified_gap = min(self._certified_gap, status.gap)
            self._gap, self._violation, self._last_progress = status.gap, status.violation, rounds
