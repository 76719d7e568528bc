"""Rows held by several workers, and the calls between workers that reach them.

The calls go straight from worker to worker. A task for each would cost more than the arithmetic of a round, and an
actor needs a free task slot to start, which a busy worker does not have.
"""

import asyncio
import pickle
import uuid
from collections.abc import Sequence
from typing import Any

import distributed
import numpy as np
from distributed.protocol.serialize import to_serialize

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends import get_backend
from kmdr_service.backends.protocol import Device, Groups, Space
from kmdr_service.svm.monitor import Monitor

_HANDLER = "kmdr_shard"
_IDLE_SECONDS = 120  # then a shard's owner is taken to have died; if it has not, it sends the rows again
_PATIENCE_SECONDS = 0.1


class ShardLost(Exception):
    def __init__(self, address: str) -> None:
        super().__init__(address)
        self.address = address


class Shard:
    """A worker's part of the rows, on its device."""

    def __init__(self, device: Device, X: Array, space: Space, precise: bool) -> None:
        self._backend, self._space = get_backend(device), space
        self._rows = self._active = self._backend.load(X, space, precise)

    def sums(self, activate: Array | None, X: Array, coefficients: Floats) -> Floats:
        """The kernel sum of the rows X at the active rows, which `activate` changes first."""
        if activate is not None:
            self._active = self._rows
            if not np.array_equal(activate, np.arange(len(self._rows))):
                self._active = self._rows.take(activate)
        vectors = self._backend.load(X, self._space, self._rows.precise)
        expansion = self._backend.expansion(vectors, Groups.single(np.arange(len(X)), coefficients))
        sums: Floats = expansion.evaluate(self._active)[0, 0]
        return sums


async def _install(dask_worker: Any) -> None:
    shards: dict[str, Shard] = {}
    timers: dict[str, asyncio.TimerHandle] = {}

    def drop(key: str) -> None:
        shards.pop(key, None)
        if timer := timers.pop(key, None):
            timer.cancel()

    async def handle(key: str, action: str, arguments: bytes) -> Any:
        shard, result = shards.get(key), None
        drop(key)
        if action == "open":
            shard = await asyncio.to_thread(Shard, *pickle.loads(arguments))
        elif action == "sums" and shard:
            result = to_serialize(await asyncio.to_thread(shard.sums, *pickle.loads(arguments)))
        if shard and action != "close":
            shards[key], timers[key] = shard, asyncio.get_running_loop().call_later(_IDLE_SECONDS, drop, key)
        return {"result": result}

    dask_worker.handlers.setdefault(_HANDLER, handle)


class Peers:
    """The workers that a task can give shards to, its own among them."""

    def __init__(self, addresses: Sequence[str], monitor: Monitor) -> None:
        self._worker: Any = distributed.get_worker()
        self._monitor, self._key = monitor, uuid.uuid4().hex
        self.addresses = sorted({*addresses, self._worker.address})

    def call(self, action: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """One call to each worker, all at once. Raises ShardLost if one has gone; it is not asked again."""
        calls = [self._call(address, action, own) for address, own in zip(self.addresses, arguments, strict=True)]
        future = asyncio.run_coroutine_threadsafe(_all(calls), self._worker.loop.asyncio_loop)
        while True:
            try:
                results: list[Any] = future.result(_PATIENCE_SECONDS)
                break
            except TimeoutError:
                if action != "close":
                    self._monitor.check()
        for result in results:
            if isinstance(result, ShardLost) and result.address != self._worker.address:
                self.addresses.remove(result.address)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return results

    async def _call(self, address: str, action: str, arguments: tuple[Any, ...]) -> Any:
        peer = self._worker.rpc(address)
        try:
            if action == "open":
                await peer.run(function=pickle.dumps(_install), args=pickle.dumps(()), kwargs=pickle.dumps({}))
            request = asyncio.ensure_future(
                getattr(peer, _HANDLER)(key=self._key, action=action, arguments=pickle.dumps(arguments))
            )
            # Dask would go on trying to reach a dead worker for half a minute.
            while not (await asyncio.wait([request], timeout=1))[0]:
                if address not in await self._worker.scheduler.ncores():
                    request.cancel()
                    raise ShardLost(address)
            return request.result()["result"]
        except OSError as error:
            raise ShardLost(address) from error


async def _all(calls: list[Any]) -> list[Any]:
    return await asyncio.gather(*calls, return_exceptions=True)
