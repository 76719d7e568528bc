"""Which rows a pass reads: their blocks, and the share that stands for them until the last stage."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data import sampling
from kmdr_service.data.chunks import Chunk, label_codes
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.sampling import uniform
from kmdr_service.runtime.jit import compiled, read_only
from kmdr_service.training.refit.objective import Objective, Stage

_BLOCK_VALUES = {"cpu": 1 << 24, "cuda": 1 << 33}  # of the kernel; enough to hide the Python around a block
_BLOCK_BYTES = 512 << 20
_BLOCK_SCORES = 1 << 22
_LEAST_PART_ROWS = 1024
_ENOUGH_BLOCKS = 1024  # to share out evenly
_SHARE_ROWS_A_VECTOR, _LEAST_SHARE_ROWS = 1000, 1 << 17
_LEAST_SHARE, _MOST_SHARE = 1 / 32, 1 / 2  # a smaller one would save next to nothing more
_SHARE_BLOCKS = 4  # how many times as long a block of the share may be


class Block(NamedTuple):
    """Rows `start:stop` of a data set, all in one chunk; or only those of them that are in the share."""

    chunk: int
    start: int
    stop: int
    is_share: bool = False


class Used(NamedTuple):
    """The rows of a block that count."""

    rows: Chunk
    is_held_out: Array


def share_fraction(rows: int, vectors: int) -> float:
    """Of the rows, for all stages but the last."""
    fraction = max(max(_SHARE_ROWS_A_VECTOR * vectors, _LEAST_SHARE_ROWS) / rows, _LEAST_SHARE)
    return fraction if fraction <= _MOST_SHARE else 1.0


@dataclass(frozen=True, eq=False)
class Share:
    """Each row is in it by a draw of its own, so it is as fair to sorted or drifting rows as to shuffled ones.

    A costly row, or one of a rare class, is more likely to be. Its weight is divided by that chance.
    """

    fraction: float
    stream: np.uint64
    classes: Array | None
    class_costs: Floats
    least_costs: Floats  # for each class: a row's chance is as if it cost at least this

    @classmethod
    def of(cls, objective: Objective, sizes: Array, seed: int) -> "Share | None":
        """None unless the rows far outnumber the vectors."""
        if (fraction := share_fraction(int(sizes.sum()), len(objective.ranks))) == 1:
            return None
        stream, least_costs = sampling.stream_of((sampling.SHARE, seed)), sizes.mean() / 4 / sizes
        return cls(fraction, stream, objective.classes, objective.class_costs, least_costs)

    def draw(self, rows: Chunk, first: int, is_used: Array) -> Chunk:
        """From rows that are numbered from `first`."""
        strata = (
            np.zeros(len(rows), np.uint8) if self.classes is None else label_codes(self.classes, np.asarray(rows.y))
        )
        weights = read_only(np.ones(0) if rows.weights is None else rows.weights)
        chances = (self.fraction * self.class_costs, self.fraction * self.least_costs)
        places, weights = _drawn(self.stream, first, is_used, strata, weights, *chances)
        drawn = rows[places]
        return Chunk(drawn.X, drawn.y, weights)


@compiled
def _drawn(
    stream: np.uint64, first: int, is_used: Array, strata: Array, weights: Floats, chances: Floats, least: Floats
) -> tuple[Array, Floats]:
    """The places of the rows that are drawn, and their new weights. `weights` is empty if all are 1."""
    places, scaled, count = np.empty(len(strata), np.int64), np.empty(len(strata)), 0
    for i in range(len(strata)):
        if not is_used[i]:  # its label may be of no class
            continue
        weight = weights[i] if len(weights) else 1.0
        chance = min(max(chances[strata[i]] * weight, least[strata[i]]), 1.0)
        if uniform(stream, first + i) < chance:
            places[count], scaled[count] = i, weight / chance
            count += 1
    return places[:count].copy(), scaled[:count].copy()


@dataclass(frozen=True, eq=False)
class Rows:
    """How the training rows are cut into blocks, and which of a block's rows are special."""

    blocks: list[Block]
    early_blocks: list[Block]  # for all stages but the last: the same, or the share's
    share: Share | None
    left_out: Array  # sorted row numbers
    held_out: Array
    row_starts: Array  # of the chunks
    row_bytes: float  # to train on one

    @classmethod
    def cut(
        cls,
        dataset: Dataset,
        device: str,
        objective: Objective,
        row_bytes: float,
        left_out: Array,
        held_out: Array,
        share: Share | None,
    ) -> "Rows":
        """Blocks do not depend on the workers, and so neither does the rounding within them."""
        vectors, parts = len(objective.ranks), objective.parts
        size = max(_BLOCK_VALUES[device] // vectors, _LEAST_PART_ROWS * parts, dataset.n_rows // _ENOUGH_BLOCKS)
        size = max(min(size, int(_BLOCK_BYTES / row_bytes), _BLOCK_SCORES // parts), 1)
        blocks = _blocks(dataset, size, False)
        early = _blocks(dataset, int(size * min(1 / share.fraction, _SHARE_BLOCKS)), True) if share else blocks
        return cls(blocks, early, share, left_out, held_out, dataset.row_starts, row_bytes)

    def blocks_of(self, stage: Stage) -> list[Block]:
        return self.blocks if stage.has_all_rows else self.early_blocks

    def reader(self, read_chunk: Callable[[int], Chunk]) -> Callable[[Block], Used]:
        """For blocks that are asked for about in order, by several threads. A chunk is read once for all its blocks."""
        lock = threading.Lock()

        @functools.lru_cache(2)
        def opener(index: int) -> tuple[threading.Lock, Callable[[], Chunk]]:
            return threading.Lock(), functools.cache(functools.partial(read_chunk, index))

        def read(block: Block) -> Used:
            with lock:
                own_lock, open_chunk = opener(block.chunk)
            with own_lock:
                chunk, first = open_chunk(), int(self.row_starts[block.chunk])
            return self._used(block, Chunk(chunk.X, chunk.y, chunk.weights)[block.start - first : block.stop - first])

        return read

    def _used(self, block: Block, rows: Chunk) -> Used:
        is_used, is_held_out = ~_among(self.left_out, block), _among(self.held_out, block)
        if rows.weights is not None:
            is_used &= rows.weights > 0
        if self.share and block.is_share:
            rows = self.share.draw(rows, block.start, is_used & ~is_held_out)
            return Used(rows, np.zeros(len(rows), bool))
        return Used(rows, is_held_out) if is_used.all() else Used(rows[np.flatnonzero(is_used)], is_held_out[is_used])


def _blocks(dataset: Dataset, size: int, is_share: bool) -> list[Block]:
    blocks = []
    for chunk, (first, end) in enumerate(pairwise(dataset.row_starts)):
        edges = np.linspace(first, end, 1 - (first - end) // size).astype(np.int64).tolist()
        blocks += [Block(chunk, start, stop, is_share) for start, stop in pairwise(edges)]
    return blocks


def _among(numbers: Array, block: Block) -> Array:
    """For each row of the block, whether it is one of these."""
    found = np.zeros(block.stop - block.start, bool)
    found[numbers[slice(*numbers.searchsorted([block.start, block.stop]))] - block.start] = True
    return found
