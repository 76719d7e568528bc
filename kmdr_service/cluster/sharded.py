"""Refinement over several workers, as a backend.

One task keeps beta and g and solves the blocks. The rows are dealt out to the workers' devices, and each round sends
them only the rows that moved, with their steps. A lost worker therefore costs no progress: its rows are dealt again.
"""

import contextlib
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.state import HostState
from kmdr_service.backends.protocol import Backend, Batch, BlockStop, Device, Expansion, Groups, Rows, Solution, Space
from kmdr_service.backends.rounds import Costs
from kmdr_service.cluster.shards import Peers, ShardLost
from kmdr_service.svm.chunks import take_rows

ROUND_TRIP_SECONDS = 3e-3
HOST_SECONDS_A_VARIABLE = 2.5e-8  # in a round: ranking it, and receiving its part of the update
_PIECE_BYTES = 256 << 20


def sharding_pays(backend: Backend, X: Array, space: Space, variables: int, workers: int) -> bool:
    """Whether a round's arithmetic outweighs its messages, or the rows are too many for one device."""
    if workers < 2 or variables <= backend.block_limit:
        return False
    costs = backend.costs(backend.load(X[:: len(X) // 256 + 1], space, precise=False))
    saved = variables * min(variables, costs.lanes * costs.block) / 2 * costs.value * (1 - 1 / workers)
    too_many = 3 * variables * (4 * X.shape[1] + 100) > backend.free_bytes()
    return bool(too_many or saved > 3 * (ROUND_TRIP_SECONDS + variables * HOST_SECONDS_A_VARIABLE))


@dataclass(frozen=True, eq=False)
class HostRows:
    """Rows that go to a device only in parts."""

    X: Array
    space: Space
    precise: bool
    largest_square: float

    def __len__(self) -> int:
        return len(self.X)

    def take(self, indices: Array) -> "HostRows":
        return HostRows(take_rows(self.X, indices), self.space, self.precise, self.largest_square)

    def on(self, backend: Backend, indices: Array) -> Rows:
        return backend.load(take_rows(self.X, indices), self.space, self.precise)


@dataclass(frozen=True)
class _HostExpansion:
    backend: Backend
    resident: Expansion

    @property
    def nbytes(self) -> int:
        return self.resident.nbytes

    def evaluate(self, queries: HostRows) -> Floats:
        return self.resident.evaluate(self.backend.load(queries.X, queries.space, queries.precise))


class ShardedBackend:
    def __init__(self, local: Backend, peers: Peers) -> None:
        self.local, self.peers = local, peers
        self.device, self.block_limit = local.device, local.block_limit
        self.description = f"{local.description}, on each of {len(peers.addresses)} workers"
        self.batch_limit, self.free_bytes = local.batch_limit, local.free_bytes
        self.release_memory, self.warm_up = local.release_memory, local.warm_up

    def load(self, X: Any, space: Space, precise: bool) -> HostRows:
        each = max(1, _PIECE_BYTES // X[:1].nbytes)
        squares = [self.local.load(X[i : i + each], space, precise).largest_square for i in range(0, len(X), each)]
        return HostRows(X, space, precise, float(np.max(squares)))

    def expansion(self, rows: HostRows, groups: Groups) -> Expansion:
        return _HostExpansion(self.local, self.local.expansion(rows.on(self.local, groups.indices), groups.in_order()))

    def solve(self, rows: HostRows, batch: Batch, stop: BlockStop) -> Solution:
        places = np.arange(batch.rows.size, dtype=np.int32).reshape(batch.rows.shape)
        in_order = Batch(places, batch.p, batch.lo, batch.hi, batch.beta, batch.lengths)
        return self.local.solve(rows.on(self.local, batch.rows.ravel()), in_order, stop)

    def start(self, rows: HostRows, programme: Batch) -> HostState:
        return HostState(_ShardedEngine(self, rows), programme)

    def costs(self, rows: HostRows) -> Costs:
        costs = self.local.costs(rows.on(self.local, np.arange(0, len(rows), len(rows) // 256 + 1)))
        return costs._replace(round=costs.round + ROUND_TRIP_SECONDS, value=costs.value / len(self.peers.addresses))

    def close(self) -> None:
        with contextlib.suppress(ShardLost):
            self.peers.call("close", [()] * len(self.peers.addresses))


class _ShardedEngine:
    """Row r is on worker r % workers, which keeps the shards even however the state is narrowed."""

    def __init__(self, backend: ShardedBackend, rows: HostRows) -> None:
        self._backend, self._peers, self._rows = backend, backend.peers, rows
        self._is_dealt = False
        self._active = np.arange(len(rows))
        self._places: list[Array] | None = None  # of each shard's rows among the active ones, once it knows them

    def features(self, rows: Array) -> Array:
        features: Array = (take_rows(self._rows.X, rows) - self._rows.space.offset) * self._rows.space.factor
        return features

    def solve(self, batch: Batch, stop: BlockStop) -> Solution:
        return self._backend.solve(self._rows, batch, stop)

    def cross_sums(self, groups: Groups) -> Floats:
        return self._backend.expansion(self._rows, groups).evaluate(self._rows.take(groups.indices))[:, 0]

    def activate(self, rows: Array) -> None:
        self._active, self._places = rows, None

    def active_sums(self, rows: Array, coefficients: Floats) -> Floats:
        X = take_rows(self._rows.X, rows)
        for _ in range(len(self._peers.addresses) + 1):
            with contextlib.suppress(ShardLost):
                if (sums := self._ask(X, coefficients)) is not None:
                    return sums
            self._is_dealt = False
        raise ConnectionError("the workers that hold the rows cannot be reached")

    def _ask(self, X: Array, coefficients: Floats) -> Floats | None:
        """None if a worker has dropped its shard."""
        rows, count = self._rows, len(self._peers.addresses)
        if not self._is_dealt:
            device = cast(Device, self._backend.device)
            self._peers.call(
                "open", [(device, rows.X[shard::count], rows.space, rows.precise) for shard in range(count)]
            )
            self._is_dealt, self._places = True, None
        news: list[Array | None] = [None] * count
        if self._places is None:
            self._places = [np.flatnonzero(self._active % count == shard) for shard in range(count)]
            news = [self._active[places] // count for places in self._places]
        sums = np.empty(len(self._active))
        for places, part in zip(
            self._places, self._peers.call("sums", [(new, X, coefficients) for new in news]), strict=True
        ):
            if part is None:
                return None
            sums[places] = part
        return sums
