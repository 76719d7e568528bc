"""L-BFGS, preconditioned by a sampled Hessian. Each step costs one pass, and all outputs step together."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.hessian import Factorable
from kmdr_service.solver.certificate import StopReason
from kmdr_service.training.refit.hessians import HessianMaker, overflow
from kmdr_service.training.refit.layout import Layout
from kmdr_service.training.refit.loss import LONGEST_STEP, derivatives, line_search
from kmdr_service.training.refit.objective import Basis
from kmdr_service.training.refit.sample import LoadedSample, Probe

MOST_PASSES = 300
_MEMORY = 8  # steps that L-BFGS remembers
_CHANGED_SHARE = 0.6  # of the curvature, past which a Hessian is made anew
_AMPLE_ROWS = 2  # curved ones, for each vector
_IDLE_PASSES = 6
_LEAST_SCALE = 1e-6  # of the objective
_NEGLIGIBLE = 1e-12  # of the objective at zero
_FIRST_STEPS, _FIRST_ROWS_A_VECTOR = 4, 32
_LONGEST_LEAP = 4  # times the tolerance


@dataclass(frozen=True, eq=False)
class Descent:
    """All that decides the next step, so that any process can take it. Short arrays have an entry for each output."""

    point: Floats  # the best so far
    step: Floats  # the next pass is at point + step
    anchor: Floats  # where each output's Hessian is taken
    values: Floats  # the objective at `point`
    gradient: Floats
    pull: Floats  # the regulariser's part of it
    step_pull: Floats  # by how much the step changes that
    size: Floats  # of the step, as a multiple of the quasi-Newton step
    reach: Floats  # the most that the next may be
    age: Floats  # passes since the anchor moved
    is_early: Array  # whether the Hessian is from before the last stage, and so lacks the held-out rows
    history: tuple[tuple[Floats, Floats], ...] = ()  # steps, and the changes of the gradient over them
    passes: int = 0
    idle: int = 0  # passes in a row that gained next to nothing
    remaining: float = 1.0  # the gain that the next step promises, as a share of the objective's scale
    stop: StopReason | None = None
    leaps: bool = False  # whether it has stopped one step short, and trusts that step without a pass

    @classmethod
    def at(cls, point: Floats, outputs: int) -> "Descent":
        zeros, ones = np.zeros(len(point)), np.ones(outputs)
        reach, is_early = LONGEST_STEP * ones, ones == 0
        return cls(point, zeros, point, np.inf * ones, zeros, zeros, zeros, ones, reach, 0 * ones, is_early)

    @property
    def trial(self) -> Floats:
        return self.point + self.step

    @property
    def result(self) -> Floats:
        return self.trial if self.leaps else self.point

    def with_more_rows(self, point: Floats) -> "Descent":
        """A new one that keeps what this has learnt of the curvature."""
        new = Descent.at(point, len(self.values))
        return dataclasses.replace(new, anchor=self.anchor, age=self.age, is_early=self.is_early, history=self.history)

    def sums(self, layout: Layout) -> Floats:
        """What the pass at `point` gave."""
        return np.concatenate([self.values - layout.dots(self.point, self.pull) / 2, self.gradient - self.pull])


@dataclass(eq=False)
class Factors:
    """The factorised Hessians for some vectors, and the `Descent`'s values that they were made for."""

    anchor: Floats
    is_early: Array
    hessians: dict[int, Factorable] = dataclasses.field(default_factory=dict)

    @classmethod
    def none(cls, layout: Layout) -> "Factors":
        return cls(np.full(len(layout), np.nan), np.zeros(layout.outputs, bool))


class Stepper:
    """Turns a pass's sums into the next step. It makes any factor that it lacks."""

    def __init__(self, basis: Basis, sample: LoadedSample, factors: Factors) -> None:
        self._basis, self._sample, self._factors, self._layout = basis, sample, factors, basis.layout
        self._probe = Probe.of(basis, sample.probed(basis.stage.has_all_rows))
        self._at_anchor = np.zeros(0), np.zeros(0)  # an anchor, and the probe's curvatures there

    def first_guess(self, check: Callable[[], None]) -> Floats:
        """A few steps on the sample alone. They need no pass, so there is a model however little time is left."""
        descent = Descent.at(np.zeros(len(self._layout)), self._layout.outputs)
        rows = self._sample.some(_FIRST_ROWS_A_VECTOR * self._basis.stage.vectors, self._basis.stage.has_all_rows)
        while descent.passes < _FIRST_STEPS and not descent.stop:
            descent = self.advance(descent, self._basis.loss_and_gradient(rows, descent.trial), 1e-2, check)
        return descent.trial

    def held_out_sums(self, point: Floats) -> Floats:
        return self._basis.loss_and_gradient(self._sample.held_out, point)

    def advance(self, before: Descent, sums: Floats, tolerance: float, check: Callable[[], None]) -> Descent:
        """`sums` are `Basis.loss_and_gradient` of all rows at the trial point."""
        layout, probe, loss = self._layout, self._probe, self._basis.objective.loss
        if not np.isfinite(sums).all():
            raise overflow(self._basis.objective.transform.kernel.name)
        now = self._accepted(before, sums)
        scores = probe.scores(now.point)
        slopes, curvatures = derivatives(loss, scores, probe.targets)
        # As for the duality gap, the objective alone can be large for reasons that the model has no say in.
        scales = np.clip(probe.totals(abs(slopes)) * probe.spreads(scores), _LEAST_SCALE * now.values, now.values)
        scale = float(scales.sum() + _NEGLIGIBLE * loss.width * probe.costs.sum())
        gained = float((before.values - now.values).sum()) / scale

        curved = probe.totals(curvatures)
        # Where hardly more rows are curved than there are vectors, one that has left can hide a long way down.
        is_ample = curved * loss.width > _AMPLE_ROWS * np.diff(layout.starts)
        for allowed in (_CHANGED_SHARE * curved, _CHANGED_SHARE * curved * is_ample):
            now = self._stepped(self._anchored(now, curvatures, allowed, is_ample, check), scores, scale)
            # A Hessian can mislead, so the last step, if there was one, must bear its estimate out.
            is_done = now.remaining < (tolerance / 10 if math.isinf(gained) else tolerance * (gained < 3 * tolerance))
            if not is_done or is_ample.all():
                break
        idle, stop = (now.idle + 1) * (gained < tolerance / 100), None
        # Before the last stage, a step is trusted if the last kept its promise, and their trend ends within tolerance.
        is_steady = before.remaining / 2 < gained < math.inf and bool((now.values < before.values).all())
        is_near = now.remaining < _LONGEST_LEAP * tolerance and now.remaining**2 < tolerance * gained
        leaps = is_steady and is_near and not self._basis.stage.has_all_rows
        if is_done or leaps:
            stop = StopReason.GAP
        elif idle >= _IDLE_PASSES or now.passes >= MOST_PASSES:
            stop = StopReason.STALLED if idle >= _IDLE_PASSES else StopReason.STEP_LIMIT
        return dataclasses.replace(now, idle=idle, stop=stop, leaps=leaps)

    def _stepped(self, now: Descent, scores: Floats, scale: float) -> Descent:
        layout, probe, direction = self._layout, self._probe, self._direction(now)
        pull = self._basis.regulariser_gradient(direction)
        slopes, bends = layout.dots(direction, now.gradient), layout.dots(direction, pull)
        line = (scores, probe.scores(direction), probe.targets, probe.costs, slopes, bends)
        size, gains = line_search(self._basis.objective.loss, probe.starts, *line)
        # A step that a corner cuts short gains little, however far the minimum is. Newton's own estimate shows that.
        size, remaining = np.minimum(size, now.reach), float(np.maximum(gains, -slopes / 2).sum()) / scale
        step, step_pull = direction * size[layout.output_of], pull * size[layout.output_of]
        return dataclasses.replace(now, step=step, step_pull=step_pull, size=size, remaining=remaining)

    def _accepted(self, before: Descent, sums: Floats) -> Descent:
        """An output whose objective rose stays where it was, and takes a shorter step. It has learnt a curvature."""
        layout, trial = self._layout, before.trial
        pull = before.pull + before.step_pull if before.passes else self._basis.regulariser_gradient(trial)
        values, gradient = sums[: layout.outputs] + layout.dots(trial, pull) / 2, sums[layout.outputs :] + pull
        fell = values <= before.values
        return dataclasses.replace(
            before,
            point=np.where(fell[layout.output_of], trial, before.point),
            gradient=np.where(fell[layout.output_of], gradient, before.gradient),
            pull=np.where(fell[layout.output_of], pull, before.pull),
            values=np.minimum(values, before.values),
            reach=np.where(fell, np.minimum(4 * before.reach, LONGEST_STEP), np.minimum(before.size, 1) / 2),
            age=before.age + 1,
            history=(*before.history, (before.step, gradient - before.gradient))[-_MEMORY:]
            if before.passes
            else before.history,
            passes=before.passes + 1,
        )

    def _anchored(
        self, now: Descent, curvatures: Floats, allowed: Floats, is_ample: Array, check: Callable[[], None]
    ) -> Descent:
        """With new Hessians for the outputs whose curvature has changed by more than is `allowed`, or that are old."""
        layout, probe, is_last = self._layout, self._probe, self._basis.stage.has_all_rows
        anchor, at_anchor = self._at_anchor
        if not np.array_equal(now.anchor, anchor):
            is_here = now.anchor.any() and np.array_equal(now.anchor, now.point)
            at_anchor = curvatures if is_here else self._curvatures(now.anchor)
        is_stale = (probe.totals(abs(curvatures - at_anchor)) > allowed) | (now.age > _MEMORY)
        is_stale &= layout.dots(now.point - now.anchor, now.point - now.anchor) > 0
        is_stale |= now.is_early & ~is_ample & is_last
        moves = is_stale[layout.output_of]
        now = dataclasses.replace(
            now,
            anchor=np.where(moves, now.point, now.anchor),
            age=np.where(is_stale, 0, now.age),
            is_early=(now.is_early & ~is_stale) | (not is_last),
            history=tuple((np.where(moves, 0.0, step), change) for step, change in now.history),
        )
        self._at_anchor = now.anchor, np.where(np.repeat(is_stale, np.diff(probe.starts)), curvatures, at_anchor)
        self._factorise(now, check)
        return now

    def _factorise(self, now: Descent, check: Callable[[], None]) -> None:
        factors = self._factors
        has_moved = np.logical_or.reduceat(now.anchor != factors.anchor, self._layout.starts[:-1])
        is_lacking = has_moved | (now.is_early != factors.is_early)
        factors.anchor = np.full(len(now.anchor), np.nan)  # until all are made, which a cancellation may prevent
        for output in np.flatnonzero(is_lacking).tolist():
            factors.hessians.pop(output, None)  # two may not fit
        for is_early in set(now.is_early[is_lacking].tolist()):
            maker = HessianMaker(self._basis, *self._sample.weighed(not is_early), check)
            factors.hessians |= maker.make(np.flatnonzero(is_lacking & (now.is_early == is_early)), now.anchor)
        factors.anchor, factors.is_early = now.anchor, now.is_early

    def _curvatures(self, anchor: Floats) -> Floats:
        probe, loss = self._probe, self._basis.objective.loss
        is_zero = np.repeat(self._layout.dots(anchor, anchor) == 0, np.diff(probe.starts))
        return np.where(is_zero, 1 / loss.width, derivatives(loss, probe.scores(anchor), probe.targets)[1])

    def _direction(self, now: Descent) -> Floats:
        """L-BFGS's two loops. A step without curvature, such as one that a new Hessian has erased, has no effect."""
        layout, direction, terms = self._layout, -now.gradient, []
        for step, change in reversed(now.history):
            curvature = layout.dots(step, change)
            inverse = np.divide(1, curvature, out=np.zeros(layout.outputs), where=curvature > 1e-300)
            terms.append((step, change, inverse, inverse * layout.dots(step, direction)))
            direction -= terms[-1][-1][layout.output_of] * change
        sides = np.split(direction, layout.starts[1:-1])
        direction = np.concatenate([self._factors.hessians[output].solve(side) for output, side in enumerate(sides)])
        for step, change, inverse, share in reversed(terms):
            direction += (share - inverse * layout.dots(change, direction))[layout.output_of] * step
        return direction
