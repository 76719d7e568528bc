"""Following one refinement as it runs: the history of its gap, progress events and a checkpoint."""

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path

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


class RefinementProgress(Observer):
    """For number `output` of a final model's `outputs`. If that is None, it only keeps the history."""

    def __init__(self, monitor: Monitor, stopping: Stopping, output: int, outputs: int | None) -> None:
        super().__init__(monitor.check)
        self._monitor, self._stopping, self._output, self._outputs = monitor, stopping, output, outputs
        self._points: list[GapPoint] = []
        self._every, self._fraction = 1, 0.0
        self._told = self._saved = time.monotonic()
        folder = monitor.checkpoints if outputs else None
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
        now = time.monotonic()
        if now - self._told > _PROGRESS_SECONDS:
            self._told = now
            self._tell(point)
        if self._path and now - self._saved > _CHECKPOINT_SECONDS:
            _write_checkpoint(self._path, multipliers())
            self._saved = time.monotonic() + 20 * (time.monotonic() - now)  # so saving takes at most 5 % of the time

    def _record(self, point: GapPoint) -> None:
        """Keep at most _MOST_POINTS evenly spaced rounds, and always the latest."""
        if self._points and (self._points[-1]["round"] % self._every or self._points[-1]["round"] == point["round"]):
            self._points.pop()
        if len(self._points) >= _MOST_POINTS:
            self._points, self._every = self._points[::2], 2 * self._every
        if point["round"]:  # before the first round there is no model, and no scale for its gap
            self._points.append(point)

    def _tell(self, point: GapPoint) -> None:
        if self._outputs is None:
            self._monitor.check()
            return
        # The gap falls about exponentially from 1. With `gap` 0, `tol` is usually met at a gap of tol / 1000.
        target = max(self._stopping.gap, min(self._stopping.tol, 1) / 1000)
        self._fraction = max(self._fraction, min(math.log(max(point["gap"], 1e-300)) / math.log(target), 0.99))
        fraction = (self._output + self._fraction) / self._outputs
        self._monitor.progress(Progress(stage="refine", fraction=fraction, refinement=self.history))


def read_checkpoint(path: Path) -> Floats:
    return ArrayFile(path, has_checksums=not path.name.endswith(".v1.npy"))[:].copy()


def _write_checkpoint(path: Path, beta: Floats) -> None:
    draft = path.with_suffix(".partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_array(draft, beta)
        draft.replace(path)
    except OSError:  # a full disk, which may have room again by the time that the model is ready
        draft.unlink(missing_ok=True)
