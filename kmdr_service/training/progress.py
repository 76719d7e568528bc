"""Following exact solves as they run: progress events, and each refinement's history and checkpoint."""

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kmdr_service.arrays import Floats
from kmdr_service.backends.qp import QPBatch
from kmdr_service.data.array_file import ArrayFile, write_array
from kmdr_service.errors import Damaged
from kmdr_service.solver.certificate import GapPoint
from kmdr_service.solver.stopping import Observer, Stopping
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.report import Progress

CHECKPOINT_VERSION = 2  # version 1 has no checksums
_CHECKPOINT_SECONDS = 1.0
_PROGRESS_SECONDS = 0.1
_MOST_POINTS = 200


class SolvingProgress:
    """How far a task is through its problems, which follow `before` others of a model's `total`.

    Without a `stage` the solves are not the final model's, so they report nothing and keep no checkpoint.
    """

    def __init__(self, monitor: Monitor, stage: Any = None, before: int = 0, total: int = 1) -> None:
        self.monitor, self.checkpoints = monitor, monitor.checkpoints if stage else None
        self._stage, self._done, self._total = stage, before, total
        self._running: dict[int, float] = {}  # by output, how far each refinement of the present batch is
        self._told = time.monotonic()

    def advance(self, output: int, fraction: float, history: Callable[[], list[GapPoint]]) -> None:
        self._running[output] = max(self._running.get(output, 0.0), fraction)
        if self._is_due():
            self.monitor.progress(Progress(stage="refine", fraction=self._fraction(), refinement=history()))

    def finish(self, problems: int) -> None:
        self._done, self._running = self._done + problems, {}
        if self._is_due() and self._done < self._total:
            self.monitor.progress(Progress(stage=self._stage, fraction=self._fraction()))

    def _fraction(self) -> float:
        return (self._done + sum(list(self._running.values()))) / self._total

    def _is_due(self) -> bool:
        if time.monotonic() - self._told < _PROGRESS_SECONDS:
            return False
        self._told = time.monotonic()
        self.monitor.check()
        return self._stage is not None


class RefinementProgress(Observer):
    """For the problem behind number `output` of the model."""

    def __init__(self, task: SolvingProgress, stopping: Stopping, output: int) -> None:
        super().__init__(task.monitor.check)
        self._task, self._output = task, output
        # The gap falls about exponentially from 1. With `gap` 0, `tol` is usually met at a gap of tol / 1000.
        self._target = max(stopping.gap, min(stopping.tol, 1) / 1000)
        self._points: list[GapPoint] = []
        self._every, self._saved, folder = 1, time.monotonic(), task.checkpoints
        self._path = folder and folder / f"beta-{output}.v{CHECKPOINT_VERSION}.npy"

    @property
    def history(self) -> list[GapPoint]:
        return list(self._points)

    def checkpoint_for(self, qp: QPBatch) -> Floats | None:
        """The multipliers (1, variables) that an earlier attempt saved, if they are usable."""
        if not self._path:
            return None
        path = self._path if self._path.exists() else self._path.with_name(f"beta-{self._output}.v1.npy")
        if not path.exists():
            return None
        try:
            beta = read_checkpoint(path)[None]
        except Damaged:  # starting again loses only time
            logging.getLogger(__name__).warning("the checkpoint %s is damaged, so its refinement starts again", path)
            return None
        return beta if beta.shape == qp.p.shape and ((qp.lo <= beta) & (beta <= qp.hi)).all() else None

    def after_round(self, point: GapPoint, multipliers: Callable[[], Floats]) -> None:
        self._record(point)
        fraction = min(math.log(max(point["gap"], 1e-300)) / math.log(self._target), 0.99)
        self._task.advance(self._output, fraction, lambda: self.history)
        now = time.monotonic()
        if self._path and now - self._saved > _CHECKPOINT_SECONDS:
            write_checkpoint(self._path, multipliers())
            self._saved = time.monotonic() + 20 * (time.monotonic() - now)  # so saving takes at most 5 % of the time

    def _record(self, point: GapPoint) -> None:
        """Keep at most _MOST_POINTS evenly spaced rounds, and always the latest."""
        if self._points and (self._points[-1]["round"] % self._every or self._points[-1]["round"] == point["round"]):
            self._points.pop()
        if len(self._points) >= _MOST_POINTS:
            self._points, self._every = self._points[::2], 2 * self._every
        if point["round"]:  # before the first round there is no model, and no scale for its gap
            self._points.append(point)


def read_checkpoint(path: Path) -> Floats:
    return ArrayFile(path, has_checksums=not path.name.endswith(".v1.npy"))[:].copy()


def write_checkpoint(path: Path, beta: Floats) -> None:
    draft = path.with_suffix(".partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_array(draft, beta)
        draft.replace(path)
    except OSError:  # a full disk, which may have room again by the time that the model is ready
        draft.unlink(missing_ok=True)
