"""Minimising at M / 4, M / 2 and M vectors, each from the point of the one before. With progress and a checkpoint."""

import contextlib
import hashlib
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.errors import Damaged
from kmdr_service.solver.certificate import StopReason
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.progress import CHECKPOINT_VERSION, read_checkpoint, write_checkpoint
from kmdr_service.training.refit.descent import Descent
from kmdr_service.training.refit.objective import Objective, Stage
from kmdr_service.training.refit.rows import Share
from kmdr_service.training.refit.workspace import Crew, OutOfTime, Step
from kmdr_service.training.report import Progress
from kmdr_service.training.tasks import Usage

LEAST_GAP = 1e-6
_SCORED_GAP = 3e-3  # closer to the optimum, a score hardly moves
_SHARE_GAP = 3e-4  # about as far as a share's minimum is from that of all rows
_LAST_WORK = 0.5  # of the stage before it, from whose optimum it starts


def stages_for(vectors: int, classes: int, has_more_rows: bool) -> list[Stage]:
    """Without rows to score, the smaller stages are still a quick way to a good start."""
    sizes = [size for size in (vectors // 4, vectors // 2) if size >= classes] + [vectors] * has_more_rows
    return [*(Stage(size, False) for size in sizes), Stage(vectors, True)]


@dataclass(eq=False)
class Stages:
    objective: Objective
    stages: list[Stage]
    gap: float
    numbers: Array  # of the vectors' rows; a checkpoint is of use only for the same ones
    monitor: Monitor
    share: Share | None  # to which all stages but the last are fitted
    reached: dict[Stage, Descent] = field(default_factory=dict)
    passes: int = 0
    full_passes: int = 0
    usage: Usage = field(default_factory=Usage)
    _fraction: float = 0.0

    def run(self, crew: Crew, deadline: float) -> StopReason:
        """Go on from what was `reached` or saved. At the deadline that holds at least a first guess."""
        self.monitor.progress(Progress(stage="refit", fraction=self._fraction))
        stop = StopReason.TIME
        for number, stage in enumerate(self.stages):
            tolerance = max(self.gap, LEAST_GAP if stage.has_all_rows else _SCORED_GAP)
            if self.share and stage == self.stages[-2]:  # its passes are cheap, and save dear ones
                tolerance = max(self.gap / 2, _SHARE_GAP)
            try:
                for descent in self._descents(crew, number, tolerance, deadline):
                    if not number or descent.passes > 1 or descent.stop:  # else its new vectors are still unused
                        self.reached[stage] = descent
                    self._tell(number, math.log(max(descent.remaining, 1e-300)) / math.log(tolerance))
            except OutOfTime:
                return StopReason.TIME
            if (stop := self.reached[stage].stop or stop) is StopReason.STALLED and not self.objective.precise:
                break
        return stop

    def _descents(self, crew: Crew, number: int, tolerance: float, deadline: float) -> Iterator[Descent]:
        stage = self.stages[number]
        with self.usage.timing("step"):
            descent = self._start(crew, number, tolerance, deadline)
        if not number or descent.passes or descent.stop:
            yield descent
        while not descent.stop:
            with self.usage.timing("refit"):
                sums = crew.sum(stage, descent.trial, deadline)
            with self.usage.timing("step"):
                descent = crew.step(Step(stage, deadline, descent, sums, tolerance))
            self.passes += 1
            self.full_passes += stage.has_all_rows or not self.share
            if self.monitor.checkpoints:
                write_checkpoint(self.monitor.checkpoints / self._file_name(number), descent.result)
            yield descent

    def _start(self, crew: Crew, number: int, tolerance: float, deadline: float) -> Descent:
        stage, layout = self.stages[number], self.objective.layout(self.stages[number])
        if (point := self._saved(number)) is not None:
            is_over = not stage.has_all_rows and self._saved(number + 1) is not None
            return replace(Descent.at(point, layout.outputs), stop=StopReason.GAP if is_over else None)
        if not number:
            return crew.step(Step(stage, math.inf))
        last = self.reached[before := self.stages[number - 1]]
        if before.vectors < stage.vectors:
            return Descent.at(self.objective.grown(last.result, before, stage), layout.outputs)
        if self.share:
            return last.with_more_rows(last.result)
        # Only the held-out rows are new, and the sample has them, so the first step needs no pass.
        return crew.step(Step(stage, deadline, last.with_more_rows(last.point), last.sums(layout), tolerance, True))

    def _saved(self, number: int) -> Floats | None:
        stage, folder = self.stages[number], self.monitor.checkpoints
        if stage in self.reached:
            return self.reached[stage].result
        if folder and (path := folder / self._file_name(number)).exists():
            with contextlib.suppress(Damaged):  # starting again loses only time
                return read_checkpoint(path)
            logging.getLogger(__name__).warning("the checkpoint %s is damaged, so its refit starts again", path)
        return None

    def _file_name(self, number: int) -> str:
        vectors = hashlib.sha256(np.array([self.numbers, self.objective.ranks]).tobytes()).hexdigest()[:16]
        return f"refit-{vectors}-{number}.v{CHECKPOINT_VERSION}.npy"

    def _tell(self, number: int, fraction: float) -> None:
        work = np.array([stage.vectors for stage in self.stages], float)
        work[-1] *= _LAST_WORK if len(work) > 1 and work[-1] == work[-2] else 1
        work[:-1] *= self.share.fraction if self.share else 1
        done = (work[:number].sum() + min(max(fraction, 0), 1) * work[number]) / work.sum()
        self._fraction = max(self._fraction, float(done))
        self.monitor.progress(Progress(stage="refit", fraction=self._fraction))
