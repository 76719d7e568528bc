"""Refinement over several workers, as a backend.

One task keeps beta and g and solves the blocks. The rows are split into a shard for each worker's device, and each
round sends them only the rows that moved, with their steps. A lost worker costs no progress: the rows are split again.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.state import HostState
from kmdr_service.backends.kernels import InputTransform
from kmdr_service.backends.protocol import Backend, Device, DeviceRows, Expansion, Groups
from kmdr_service.backends.qp import BlockSolution, BlockStop, QPBatch
from kmdr_service.backends.rounds import Costs
from kmdr_service.backends.sparse.matrix import SparseRows, row_values
from kmdr_service.cluster.peers import PeerLost, Peers
from kmdr_service.cluster.shards import Shard, WeightedRows
from kmdr_service.data.chunks import take_rows

ROUND_TRIP_SECONDS = 1e-3
HOST_SECONDS_PER_VARIABLE = 2.5e-8  # in a round: ranking it, and receiving its part of the update
_PIECE_BYTES = 256 << 20


def sharding_pays(backend: Backend, X: Array, transform: InputTransform, variables: int, workers: int) -> bool:
    """Whether a round's arithmetic outweighs its messages, or the rows are too many for one device."""
    if workers < 2 or variables <= backend.block_limit:
        return False
    costs = backend.costs(backend.load(X[:: len(X) // 256 + 1], transform, precise=False))
    saved = _update_seconds(costs, variables) * (1 - 1 / workers)
    return not _fits(backend, X, variables) or saved > 3 * (ROUND_TRIP_SECONDS + variables * HOST_SECONDS_PER_VARIABLE)


def _keeps_a_shard(backend: Backend, costs: Costs, X: Array, variables: int, workers: int) -> bool:
    """Whether the solving worker holds rows too. It need not if the others can do its share while it solves."""
    solve_seconds = costs.round + costs.block * costs.step
    is_hidden = _update_seconds(costs, variables) < solve_seconds * workers * (workers - 1)
    return not (is_hidden and _fits(backend, X, 2 * variables // (workers - 1)))  # working ahead copies a shard


def _update_seconds(costs: Costs, variables: int) -> float:
    """A round's kernel sums on one worker, if half of its variables move."""
    return variables * min(variables, costs.lanes * costs.block) / 2 * costs.value


def _fits(backend: Backend, X: Array, variables: int) -> bool:
    return bool(3 * variables * (4 * row_values(X) + 100) <= backend.free_bytes())


@dataclass(frozen=True, eq=False)
class HostRows:
    """Rows in host memory, of which a device is given only the part that it needs."""

    X: Array
    transform: InputTransform
    precise: bool
    largest_square: float

    def __len__(self) -> int:
        return len(self.X)

    def take(self, indices: Array) -> "HostRows":
        return HostRows(take_rows(self.X, indices), self.transform, self.precise, self.largest_square)

    def on(self, backend: Backend, indices: Array) -> DeviceRows:
        return backend.load(take_rows(self.X, indices), self.transform, self.precise)


@dataclass(frozen=True)
class _HostExpansion:
    backend: Backend
    resident: Expansion

    @property
    def nbytes(self) -> int:
        return self.resident.nbytes

    def evaluate(self, queries: HostRows) -> Floats:
        return self.resident.evaluate(self.backend.load(queries.X, queries.transform, queries.precise))


class ShardedBackend:
    """A backend that solves blocks on `local`, and shares the kernel sums of each round with `peers`."""

    def __init__(self, local: Backend, peers: Peers) -> None:
        self.local, self.peers = local, peers
        self.device, self.block_limit = local.device, local.block_limit
        self.batch_limit, self.free_bytes = local.batch_limit, local.free_bytes
        self.release_memory, self.warm_up = local.release_memory, local.warm_up

    @property
    def description(self) -> str:
        return self.local.description + (f", on each of {len(self.peers) + 1} workers" if len(self.peers) else "")

    def load(self, X: Any, transform: InputTransform, precise: bool) -> HostRows:
        each = max(1, _PIECE_BYTES // X[:1].nbytes)
        squares = [self.local.load(X[i : i + each], transform, precise).largest_square for i in range(0, len(X), each)]
        return HostRows(X, transform, precise, float(np.max(squares)))

    def expansion(self, rows: HostRows, groups: Groups) -> Expansion:
        return _HostExpansion(self.local, self.local.expansion(rows.on(self.local, groups.indices), groups.in_order()))

    def solve(self, rows: HostRows, batch: QPBatch, stop: BlockStop) -> BlockSolution:
        places = np.arange(batch.rows.size, dtype=np.int32).reshape(batch.rows.shape)
        return self.local.solve(rows.on(self.local, batch.rows.ravel()), replace(batch, rows=places), stop)

    def start(self, rows: HostRows, qp: QPBatch) -> HostState:
        return HostState(self, rows, _ShardedEngine(self, rows, qp.rows[0]), qp)

    def side_by_side(self, work: Callable[[int], None], count: int, rows: HostRows, variables: int) -> None:
        for number in range(count):  # the peers hold one QP at a time
            work(number)

    def costs(self, rows: HostRows) -> Costs:
        """One worker's costs, undivided. Shrinking pays at least as well here, as unshrinking is mostly done ahead."""
        costs = self.local.costs(rows.on(self.local, np.arange(0, len(rows), len(rows) // 256 + 1)))
        return costs._replace(round=costs.round + ROUND_TRIP_SECONDS)

    def close(self) -> None:
        self.peers.close()


class _ShardedEngine:
    """Row r is in shard r % shards, which keeps them even however the state is shrunk.

    The others work ahead only if this worker has no shard. It has no idle time, so unshrinking would wait for its part.
    """

    def __init__(self, backend: ShardedBackend, rows: HostRows, row_of: Array) -> None:
        self._backend, self._peers, self._rows, self._row_of = backend, backend.peers, rows, row_of
        self._distribute()

    def _distribute(self) -> None:
        rows, peers, variables = self._rows, self._peers, len(self._row_of)
        self._own: Shard | None = None
        peers.connect()
        keeps_one = _keeps_a_shard(self._backend.local, self._backend.costs(rows), rows.X, variables, len(peers) + 1)
        self._shards, device = len(peers) + keeps_one, cast(Device, self._backend.device)
        parts = [(device, rows.X[shard :: self._shards], rows.transform, rows.precise) for shard in range(self._shards)]
        peers.tell("__init__", parts[: len(peers)])
        if keeps_one:
            self._own = Shard(*parts[-1])
        self._sent_ahead = np.zeros(variables)  # changes of beta that the shards are summing ahead
        self._expected: list[WeightedRows] = []  # those of them that go with the next call

    def features(self, rows: Array) -> Array:
        if isinstance(self._rows.X, SparseRows):  # whose rows are all about equally far apart
            return np.zeros((len(rows), 1))
        features: Array = (take_rows(self._rows.X, rows) - self._rows.transform.offset) * self._rows.transform.factor
        return features

    def activate(self, rows: Array) -> None:
        self._active, in_shard = rows, rows // self._shards
        owners = (rows - in_shard * self._shards).astype(np.uint16)
        self._places = [np.flatnonzero(owners == shard) for shard in range(self._shards)]  # of its rows in `rows`
        self._peers.tell("activate", [(in_shard.take(own),) for own in self._places[: len(self._peers)]])
        if self._own:
            self._own.activate(in_shard.take(self._places[-1]))

    def expect(self, variables: Array, changes: Floats) -> None:
        if not self._own:
            new = changes - self._sent_ahead[variables]
            self._expected.append(self._terms(self._row_of[variables[new != 0]], new[new != 0]))
            self._sent_ahead[variables] = changes

    def active_sums(self, rows: Array, coefficients: Floats) -> Floats:
        return self._gather_sums(lambda: self._terms(rows, coefficients), with_expected=False)

    def missed_sums(self, changes: Floats) -> Floats:
        def unexpected() -> WeightedRows:
            rest = changes - self._sent_ahead
            changed = np.flatnonzero(rest != 0)
            return self._terms(self._row_of[changed], rest[changed])

        sums = self._gather_sums(unexpected, with_expected=True)
        self._sent_ahead[:] = 0
        return sums

    def _terms(self, rows: Array, coefficients: Floats) -> WeightedRows:
        return WeightedRows(take_rows(self._rows.X, rows), coefficients)

    def _gather_sums(self, terms: Callable[[], WeightedRows], with_expected: bool) -> Floats:
        """The kernel sum at the active rows. `terms` is a function, since a lost worker voids the work done ahead."""
        for _ in range(len(self._peers) + 2):
            call, self._expected = (terms(), self._expected, with_expected), []
            self._peers.tell_all("sums", *call)
            own = [self._own.sums(*call)] if self._own else []
            try:
                parts = self._peers.answers() + own
            except PeerLost:
                self._distribute()
                self.activate(self._active)
                continue
            sums = np.empty(len(self._active))
            for places, part in zip(self._places, parts, strict=True):
                sums[places] = part
            return sums
        raise ConnectionError("the workers that hold the rows cannot be reached")
