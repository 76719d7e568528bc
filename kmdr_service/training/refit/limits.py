"""How many vectors and classes a refit can have."""

import bisect
from collections.abc import Callable

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.hessian import TILE_ROWS
from kmdr_service.data.dataset import Dataset
from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.runtime.memory import SURELY_FITS, check_room
from kmdr_service.training.params import Plan

MAX_REFIT_CLASSES = 256  # each pair of classes has a Hessian of its own
_USABLE_SHARE = 0.8  # of the free memory
_TILE_BYTES = 24 * TILE_ROWS  # for each vector: kernel values on their way into a Hessian
_POINT_BYTES = 400  # for each coefficient: L-BFGS's memory, and the layout


def hessian_bytes(sizes: Array) -> int:
    """For parts with so many vectors each."""
    counts, parts = sizes.astype(np.float64) + 1, len(sizes)
    values = counts.sum() ** 2 + max(parts - 2, 0) * (counts**2).sum()
    return int(8 * values + _TILE_BYTES * np.sort(counts)[-2:].sum() + _POINT_BYTES * max(parts - 1, 1) * counts.sum())


def even_bytes(vectors: int, parts: int) -> int:
    return hessian_bytes(np.full(parts, vectors / parts))


def largest_that_fits(parts: int, room: float, unevenness: float = 1.0) -> int:
    usable = _USABLE_SHARE * room / unevenness
    return bisect.bisect_right(range(1, 1 << 24), usable, key=lambda vectors: even_bytes(vectors, parts))


def check_room_for(vectors: int, parts: int, room: float, n_bytes: int | None = None) -> None:
    """`n_bytes` is known once the vectors are: where some classes have more than others, it is more."""
    even = even_bytes(vectors, parts)
    if (needed := n_bytes or even) > _USABLE_SHARE * room:
        remedy = f": the largest `max_vectors` that fits is {largest_that_fits(parts, room, needed / even):,}"
        check_room(needed, _USABLE_SHARE * room, f"the matrix for {vectors:,} vectors", remedy)


def parts_of(dataset: Dataset, task: str) -> int:
    classes = len(dataset.classes) if task == "classification" and dataset.classes is not None else 1
    return classes if classes > 2 else 1


def check_refit(dataset: Dataset, plan: Plan, room: Callable[[], float]) -> None:
    """Refuse a `max_vectors` that the classes or the memory rule out. `room` is asked only if it matters."""
    if not (vectors := plan.params.max_vectors):
        return
    if plan.task == "classification" and dataset.classes is not None:
        if (classes := len(dataset.classes)) > MAX_REFIT_CLASSES:
            raise LimitExceeded(f"`max_vectors` takes up to {MAX_REFIT_CLASSES} classes, and there are {classes:,}")
        if vectors < classes:
            raise InvalidInput(
                f"`max_vectors` is {vectors}, and each of the {classes} classes needs a vector: raise it"
            )
    if even_bytes(vectors, parts := parts_of(dataset, plan.task)) > SURELY_FITS:
        check_room_for(vectors, parts, room())
