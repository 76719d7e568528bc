"""Refinement: rounds of pick, split, solve, join and update, until a recomputed gradient certifies the optimum."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from kmdr_service.arrays import Floats
from kmdr_service.backends.qp import PairSelection
from kmdr_service.backends.rounds import Costs, State, Status
from kmdr_service.solver.certificate import Certificate, GapPoint, Stop, gap_scale
from kmdr_service.solver.schedule import Schedule

MAX_ROUNDS = 50_000
# A run has stalled after so many rounds, and so many passes over the variables, without a lower gap, a lower
# violation or a noticeably higher objective. One pass over a large set can take hundreds of rounds.
_PATIENCE_ROUNDS, _PATIENCE_PASSES = 200, 20
_FAILED_CERTIFICATES = 4  # in a row, and no closer: rounding in the kernel is then as large as the tolerance
_WORK_BEFORE_UNSHRINKING = 6  # times what unshrinking costs
_GAP_BEFORE_UNSHRINKING = 0.05  # of the gap when the state was shrunk
_AIM = 0.9  # of the tolerances, so that the recomputed gradient usually agrees at the first try


@dataclass(frozen=True)
class Goal:
    tol: float
    gap: float
    deadline: float  # on the wall clock, which tasks on other hosts share
    selection: PairSelection
    seed: int


@dataclass(frozen=True, eq=False)
class Refined:
    beta: Floats
    threshold: float
    certificate: Certificate


class Observer(Protocol):
    def __call__(self, point: GapPoint, multipliers: Callable[[], Floats]) -> None:
        """Told of each round; may raise to cancel."""


def refine(start: Callable[[Floats], State], beta: Floats, costs: Costs, goal: Goal, observe: Observer) -> Refined:
    state = start(beta)
    schedule = Schedule(costs, goal.tol, goal.selection, goal.seed)
    watch = _Watch(max(_PATIENCE_ROUNDS, _PATIENCE_PASSES * len(beta) // (costs.lanes * costs.block)))
    clock = _Clock(goal.deadline)
    began, rounds = time.perf_counter(), 0
    status = whole = state.status()  # `whole` is the last status of all the variables
    dual, fresh = status.dual, True
    shrunk: _Shrunk | None = None
    ending: Stop | None = None
    while True:
        gap = min(status.gap / float(gap_scale(dual, status.gap, whole.mass, whole.spread)), 1e300)
        point = GapPoint(seconds=time.perf_counter() - began, round=rounds, gap=gap, violation=status.violation)
        observe(point, state.multipliers)
        aim = 1.0 if fresh else _AIM
        reached = Stop.TOL if status.violation < aim * goal.tol else Stop.GAP if gap < aim * goal.gap else None
        refresh_seconds = whole.active * max(whole.support, status.support) * costs.value + costs.round
        if not reached and not ending:
            clock.keep_if_best(dual + status.gap, state)
            if clock.is_up(refresh_seconds):
                ending = Stop.TIME
            elif watch.is_stalled(status, rounds):
                ending = Stop.STALLED
            elif rounds >= MAX_ROUNDS:
                ending = Stop.STEP_LIMIT
        stop = reached or ending
        if stop and fresh:
            certificate = Certificate(stop, status.violation, gap, status.dual, rounds)
            return Refined(state.multipliers(), status.threshold, certificate)

        if shrunk and not ending and (reached or shrunk.is_spent(status, whole, costs)):
            state.unshrink()
            status = whole = state.status()
            dual, shrunk = status.dual, None
            continue
        if stop:
            if stop is Stop.TIME and clock.best is not None:
                del state
                state = start(clock.best)
            else:
                state.refresh()
            status = whole = state.status()
            dual, fresh, shrunk = status.dual, True, None
            watch.restart(status, rounds, was_certificate=reached is not None)
            continue

        if shrinking := schedule.shrinking(status):
            state.shrink(*shrinking)
            status, shrunk = state.status(), shrunk or _Shrunk(status.gap)
        state.advance(schedule.plan(status, needed=goal.gap / max(gap, 1e-300)))
        status, fresh, rounds = state.status(), False, rounds + 1
        clock.modelled += schedule.seconds(status)
        if not math.isfinite(status.gap):
            raise FloatingPointError("refinement produced a value that is not finite")
        if shrunk:
            shrunk.add(status, schedule.seconds(status))
        whole, dual = (whole, dual + status.gain) if shrunk else (status, status.dual)


@dataclass
class _Shrunk:
    """The rounds since variables were set aside."""

    first_gap: float
    seconds: float = 0.0
    moved: float = 0.0

    def add(self, status: Status, seconds: float) -> None:
        self.seconds, self.moved = self.seconds + seconds, self.moved + status.moved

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
        self._deadline, self._began = deadline, time.time()
        self.modelled = 0.0  # the seconds that the rounds so far should have taken, by the backend's costs
        self.best: Floats | None = None
        self._best_primal = math.inf

    def keep_if_best(self, primal: float, state: State) -> None:
        # The primal objective is the training loss, and it does not fall steadily. Zero multipliers are no model.
        if self._deadline < math.inf and self.modelled and primal < self._best_primal:
            self.best, self._best_primal = state.multipliers(), primal

    def is_up(self, modelled_reserve: float) -> bool:
        now = time.time()
        pace = (now - self._began) / self.modelled if self.modelled else 0.0
        return now + min(modelled_reserve, self.modelled) * pace > self._deadline


class _Watch:
    """Notices when rounds have stopped getting anywhere."""

    def __init__(self, patience: int) -> None:
        self._patience = patience
        self._gap = self._violation = self._certified_gap = math.inf
        self._gain, self._last_progress, self._last_seen, self._failures = 0.0, 0, 0, 0

    def is_stalled(self, status: Status, rounds: int) -> bool:
        if rounds > self._last_seen:
            self._gain, self._last_seen = self._gain + status.gain, rounds
        if status.gap < 0.95 * self._gap or status.violation < 0.95 * self._violation or self._gain > 0.01 * status.gap:
            self._gap, self._violation = min(self._gap, status.gap), min(self._violation, status.violation)
            self._gain, self._last_progress = 0.0, rounds
        return rounds - self._last_progress > self._patience or self._failures >= _FAILED_CERTIFICATES

    def restart(self, status: Status, rounds: int, was_certificate: bool) -> None:
        """After a refresh, which may show that things are worse than they seemed."""
        if was_certificate:
            self._failures = 0 if status.gap < 0.8 * self._certified_gap else self._failures + 1
            self._certified_gap = min(self._certified_gap, status.gap)
            self._gap, self._violation, self._last_progress = status.gap, status.violation, rounds
