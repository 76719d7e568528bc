"""A QP in rounds, wholly on the GPU. A round is a chain of launches, and only `status` waits for them."""

import functools

import cupy
import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.cuda.compiler import MOST_BLOCKS, SKETCH
from kmdr_service.backends.cuda.launch import (
    DeviceArray,
    ceil_div,
    covering_grid,
    download,
    free_bytes,
    kernels,
    upload,
)
from kmdr_service.backends.cuda.rows import CudaRows
from kmdr_service.backends.cuda.smo import gram_side, run_smo, upload_vectors
from kmdr_service.backends.cuda.sums import StoredKernel, Terms, add_parts, partial_sums
from kmdr_service.backends.cuda.variants import NARROW_STEPS
from kmdr_service.backends.qp import QPBatch
from kmdr_service.backends.rounds import BINS, THRESHOLD_BINS, Cut, Round, Status, coprime_near, joined, parts_of

# The sizes of round_summary.cuh, in float64 words.
_STATUS_FIELDS = Status._fields.index("ranks")
_SUMMARY_WORDS = _STATUS_FIELDS + BINS + 2 + THRESHOLD_BINS + 1 + 9 * MOST_BLOCKS
_CUTS = np.dtype((np.void, 2 * 4 * len(Cut._fields)))  # as plain bytes, which CuPy passes far sooner than a record
_STORED_FROM_STEPS = 33  # rows of over 512 features
_RECOMPUTED_STEPS = 128
_P, _BETA, _G = 0, 3, 4


def stores_kernel(rows: CudaRows, variables: int) -> bool:
    return rows.steps >= _STORED_FROM_STEPS and variables**2 * rows.norms.itemsize < free_bytes() // 2


class _Active:
    """Some variables of a QP."""

    def __init__(self, vectors: DeviceArray, labels: DeviceArray, split: int | None) -> None:
        self.split = split  # where the second sum's variables begin
        self.vectors = vectors  # (5, n): p, lo, hi, beta, g
        self.labels = labels  # (2, n) int32: each one's number in the QP, and its row
        self.n, self.row_of, self.g = int(vectors.shape[1]), labels[1], vectors[_G]
        self.places = cupy.empty(self.n, np.int16)
        self.grid = min(ceil_div(self.n, 1024), MOST_BLOCKS)
        self.rows: CudaRows | None = None  # in the variables' order, once a kernel sum has needed them


class CudaState:
    def __init__(self, rows: CudaRows, qp: QPBatch) -> None:
        self._stored, row_of = None, qp.rows[0]
        if stores_kernel(rows, len(row_of)):
            # In the variables' order, so that a warp reads neighbouring values.
            rows, row_of = rows.take(row_of), np.arange(len(row_of), dtype=np.int32)
            self._stored = StoredKernel(rows.matrix(rows))
        self._rows = rows
        self._ranking, self._join = kernels("ranking.cu"), kernels("join.cu", PRECISE=rows.precise)
        # One for each sum. A round leaves its figures in the first.
        self._summaries = [upload(np.zeros(_SUMMARY_WORDS)) for _ in range(1 + (qp.in_second is not None))]
        self._summary = self._summaries[0]
        self._all_terms = cupy.empty(2, np.int32)  # the starts of a single group
        n = qp.p.shape[1]
        labels = upload(np.stack([np.arange(n, dtype=np.int32), row_of]))
        self._whole = self._active = _Active(upload_vectors(qp).reshape(5, n), labels, qp.split)
        self._beta_when_shrunk = cupy.empty(n)
        self.refresh()

    def status(self) -> Status:
        parts = parts_of(self._active.n, self._active.split)
        return joined([self._status_of(part, summary) for part, summary in zip(parts, self._summaries, strict=False)])

    def _status_of(self, part: slice, summary: DeviceArray) -> Status:
        active, ranking = self._active, self._ranking
        vectors, places = (
            (active.vectors[:, part], active.places[part]) if part.start else (active.vectors, active.places)
        )
        launch = (active.grid, 256, vectors, active.n, part.stop - part.start, summary)
        ranking.survey(*launch)
        ranking.find_threshold(*launch)
        ranking.rank(*launch, places)
        words = download(summary[: _STATUS_FIELDS + BINS])
        return Status._make(
            [*words[:_STATUS_FIELDS].tolist(), words[_STATUS_FIELDS:].view(np.int32).reshape(2, BINS), 0.0]
        )

    def multipliers(self) -> Floats:
        self._store_multipliers()
        return download(self._whole.vectors[_BETA])

    def _store_multipliers(self) -> None:
        active, whole = self._active, self._whole
        if active is not whole:
            self._ranking.store_multipliers(
                active.grid, 256, active.vectors, active.n, active.labels, whole.vectors, whole.n
            )

    def shrink(self, cuts: tuple[Cut, Cut], count: int) -> None:
        if self._active is self._whole:
            self._beta_when_shrunk.data.copy_from_device_async(self._whole.vectors[_BETA].data, self._whole.g.nbytes)
        self._store_multipliers()
        active, kept = self._active, self._select(cuts, count)
        vectors, labels = cupy.empty((5, count)), cupy.empty((2, count), np.int32)
        self._ranking.keep_variables(
            covering_grid(count), 256, active.vectors, active.labels, active.n, kept, count, vectors, labels
        )
        split = None if active.split is None else int(download(kept).searchsorted(active.split))
        self._active = _Active(vectors, labels, split)

    def unshrink(self) -> None:
        self._apply_changes(self._beta_when_shrunk)

    def refresh(self) -> None:
        self._whole.g.data.copy_from_device_async(self._whole.vectors[_P].data, self._whole.g.nbytes)
        self._apply_changes(None)

    def _apply_changes(self, before: DeviceArray | None) -> None:
        """Make all variables active, and bring their g from the multipliers `before` (or zeros) to the present ones."""
        self._store_multipliers()
        whole = self._active = self._whole
        self._ranking.mark_changed(whole.grid, 256, whole.vectors, whole.n, before, self._summary, whole.places)
        if count := int(download(self._summary[:_STATUS_FIELDS])[Status._fields.index("moved")]):
            changed = self._select((Cut.before(1),) * 2, count, coprime_near(count))  # as in Groups.single
            rows, coefficients = cupy.empty(count, np.int32), cupy.empty(count, self._rows.norms.dtype)
            sources = (whole.vectors, whole.n, whole.row_of, before, changed, count)
            self._join.list_changes(covering_grid(count), 256, *sources, rows, coefficients, self._all_terms)
            self._subtract(rows if self._stored else self._rows.gather(rows), coefficients)

    def _select(self, cuts: tuple[Cut, Cut], count: int, stride: int = 1, shift: int = 0) -> DeviceArray:
        active = self._active
        run = ceil_div(active.n, 256 * active.grid) * 256
        shared = (
            active.places,
            active.n,
            run,
            np.array(cuts, np.int32).reshape(-1).view(_CUTS),
            cupy.empty(active.grid, np.int64),
        )
        picks = cupy.empty(count, np.int32)
        self._ranking.count_picks(active.grid, 256, *shared)
        self._ranking.write_picks(active.grid, 256, *shared, np.int64(stride), shift, count, picks)
        return picks

    def _sums(self, vectors: CudaRows | DeviceArray, terms: Terms) -> DeviceArray:
        """`partial_sums` at the active variables. `vectors` are rows, or their numbers where the kernel is stored."""
        active = self._active
        if self._stored:
            return self._stored.partial_sums(active.row_of, vectors, terms)
        active.rows = active.rows or self._rows.gather(active.row_of)
        return partial_sums(active.rows, vectors, terms)

    def _subtract(self, vectors: CudaRows | DeviceArray, coefficients: DeviceArray) -> None:
        g = self._active.g
        add_parts(self._sums(vectors, Terms(coefficients, self._all_terms, 1)), g, g, -1.0)

    def advance(self, plan: Round) -> None:
        active, join, summary = self._active, self._join, self._summary
        blocks, size, count = plan.blocks, plan.size, plan.blocks * plan.size
        picks = self._select(plan.cuts, count, plan.stride, plan.seed)
        if plan.by_neighbours and blocks > 1:
            picks = self._split(picks, blocks)

        posed, rows = cupy.empty((5, blocks, size)), cupy.empty((blocks, size), np.int32)
        arguments = (active.vectors, active.n, active.row_of, picks, count, summary, float(plan.damping), posed, rows)
        in_second = None if active.split is None else cupy.empty(count, bool)
        join.pose_blocks(covering_grid(count), 256, *arguments, active.split or 0, in_second)
        # Tensor cores make a block's values sooner than they can be picked out of a large stored matrix.
        recomputes = self._rows.is_streamed and self._rows.steps <= _RECOMPUTED_STEPS
        source = self._stored if self._stored and not recomputes else self._rows
        results = run_smo(self._rows.kernel, source.grams(rows, gram_side(size)), posed, plan.stop, in_second)

        steps, starts = posed[_BETA], cupy.empty(blocks + 1, np.int32)
        moved, moved_rows = cupy.empty(count, np.int32), cupy.empty(count, np.int32)
        coefficients, moved_count = cupy.empty(count, self._rows.norms.dtype), self._all_terms[1:]
        join.count_moved(blocks, 256, steps, size, summary, starts, self._all_terms)
        join.list_moved(blocks, 256, steps, rows, size, starts, moved, moved_rows, coefficients)
        vectors = moved_rows if self._stored else self._rows.gather(moved_rows, moved_count)
        terms, weights = cupy.empty((blocks + 1, blocks)), cupy.empty(blocks)
        # Wide rows' values are so dear that each block's sum is taken once, for both the join and the update.
        sums_once = blocks > 1 and self._rows.steps > NARROW_STEPS
        if blocks > 1:
            by_block = Terms(coefficients, starts, blocks)
            if sums_once:
                sums, places = self._sums(vectors, by_block), picks
            else:
                sums, places = partial_sums(vectors, vectors, by_block, moved_count), None
            parts = (sums, sums.shape[1], np.int64(sums.shape[2]))
            join.join_terms(
                (blocks, blocks), 256, *parts, starts, moved, places, steps, posed, float(plan.damping), terms
            )
        join.best_weights(1, max(blocks, 32), terms, blocks, results, summary, weights)
        join.take_steps(blocks, 256, active.vectors, active.n, picks, steps, starts, moved, weights, coefficients)
        if sums_once:
            add_parts(sums, active.g, active.g, -1.0, weights)
        else:
            self._subtract(vectors, coefficients)

    @functools.cached_property
    def _sketches(self) -> DeviceArray:
        rows = self._rows
        width = min(ceil_div(rows.features, 4) * 4, SKETCH)
        out, scale = cupy.empty((len(rows), width), np.float32), np.float32(max(rows.largest_square, 1e-60) ** -0.5)
        arguments = (rows.packed, rows.norms, np.int64(len(rows)), rows.steps, width, scale, out)
        rows.kernels("split.cu").sketch_rows(covering_grid(out.size), 256, *arguments)
        return out

    def _split(self, picks: DeviceArray, blocks: int) -> DeviceArray:
        code = self._rows.kernels("split.cu")
        sketches = (self._sketches, self._sketches.shape[1], self._active.row_of)
        spare, positions = cupy.empty_like(picks), cupy.empty(len(picks), np.float32)
        for level in range(blocks.bit_length() - 1):
            nodes, size = 1 << level, len(picks) >> level
            code.project((ceil_div(size, 256), nodes), 256, *sketches, picks, size, positions)
            code.halve(nodes, 1024, picks, positions, size, spare)
            picks, spare = spare, picks
        return picks
