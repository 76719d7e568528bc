"""How `auto` shares out `max_time`, and how many rows an exact fit can have."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmdr_service.runtime.clock import worked
from kmdr_service.training.fit import Run
from kmdr_service.training.methods import fit_model
from kmdr_service.training.params import MAX_SUBSAMPLE_SIZE, Params
from kmdr_service.training.sample_run import sample_run

# Each is a share of the time that is left when its stage begins. The last fit, with its calibration, gets the rest.
SEARCH_SHARE, TIMING_SHARE, JUDGE_SHARE = 0.35, 0.1, 0.2
_MARGIN = 0.75  # of its time that a fit is planned to take
# Without `max_time`: the most rows² x (features + 14) of an exact fit, which takes a minute or two.
_EXACT_WORK = {"cpu": 3e12, "cuda": 3e15}
_MEMBERS = 4
_MEMBER_SHARE = 0.8  # of the rows; a member runs on to `tol`, where the exact SVM stops at `gap`


def share_of(deadline: float, share: float) -> float:
    return worked() + share * (deadline - worked())


@dataclass(frozen=True)
class Pace:
    """An exact fit of so many rows took so many seconds, and its time grows with this power of the rows."""

    rows: int
    seconds: float
    power: float = 1.9

    def rows_in(self, seconds: float) -> float:
        return float(self.rows * (_MARGIN * max(seconds, 0) / self.seconds) ** (1 / self.power))

    def refined(self, run: Run, params: Params, deadline: float) -> "Pace":
        """From real fits on doubling samples. A small fit is mostly overhead, and makes large ones seem dear."""
        pace, rows, until = self, int(run.statistics.subset.sizes.sum()), share_of(deadline, TIMING_SHARE)
        exact = params.model_copy(update={"refine": True, "class_weight": None, "max_vectors": None})
        while pace.rows < rows and pace.rows_in((deadline - worked()) / 8) < rows:
            size, began = min(2 * pace.rows, rows), worked()
            if pace.rows_in(until - began) < size / 2:
                break
            fit_model(sample_run(run, params, size), exact, math.inf)
            seconds = max(worked() - began, 1e-3)
            power = np.clip(math.log(seconds / pace.seconds) / math.log(size / pace.rows), 1.6, 2)
            pace = Pace(size, seconds, self.power if pace is self else float(power))
        return pace


def most_exact_rows(device: str, features: int) -> float:
    return math.sqrt(_EXACT_WORK[device] / (features + 14))


def wants_mean_rule(given: Params) -> bool:
    """Or has set `refine` either way."""
    return given.is_set("subsample_size") or given.is_set("n_subsamples") or given.is_set("refine")


def way_to_train(given: Params, rows: int, exact_rows: float) -> dict[str, Any]:
    """The exact SVM if there is time for so many rows, or else a mean rule that takes as long as `exact_rows`."""
    if given.max_vectors:
        return {"refine": False}
    wants_mean = wants_mean_rule(given)
    if given.refine or (rows <= max(exact_rows, given.subsample_size) and not wants_mean):
        return {"refine": True}
    if given.is_set("subsample_size"):
        return {"refine": False}
    # Rows that are solved together are worth far more than the same rows in several members.
    members = (
        given.n_subsamples if given.is_set("n_subsamples") else _MEMBERS if wants_mean or rows > 8 * exact_rows else 1
    )
    size = np.clip(min(_MEMBER_SHARE * exact_rows, rows) / math.sqrt(members), given.subsample_size, MAX_SUBSAMPLE_SIZE)
    return {"refine": False, "subsample_size": int(size), "n_subsamples": members}
