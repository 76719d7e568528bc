"""Calls from a task to a `Shard` on each of the other workers.

A round of refinement lasts milliseconds, less than a Dask task for each worker would cost. So the task keeps one Dask
comm open to each worker. There the shard has a thread of its own, and lives until the comm closes.
"""

import asyncio
import contextlib
import logging
import pickle
import queue
import threading
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any

import distributed
from distributed.comm.core import Comm
from distributed.protocol.serialize import to_serialize

from kmdr_service.backends import has_gpu
from kmdr_service.cluster import dask_compat
from kmdr_service.cluster.shards import Shard
from kmdr_service.training.monitor import Monitor

_CONNECT_SECONDS = 15.0  # a worker may first have to import this package
_POLL_SECONDS = 0.1  # between checks for cancellation
_SLOW_SECONDS = 1.0  # between asking the scheduler whether a silent worker is still there
_INLINE_BYTES = 1 << 20

logger = logging.getLogger(__name__)


class PeerLost(ConnectionError):
    """A worker has gone, and its shard with it."""


class Peers:
    """The workers at `addresses`, less the one that runs this task and those without its kind of `device`.

    `monitor` can cancel any wait for them.
    """

    def __init__(self, addresses: Sequence[str], monitor: Monitor, device: str) -> None:
        self._device = device
        self._worker, self._monitor = distributed.get_worker(), monitor
        self._addresses = sorted({*addresses} - {self._worker.address})
        self._comms: dict[str, Comm] = {}
        # An event loop in the task's own thread: going through the worker's would cost two thread switches a call.
        self._loop = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def __len__(self) -> int:
        return len(self._addresses)

    def connect(self) -> None:
        """Start afresh with each worker. One that cannot be reached is left out from now on."""

        async def greet(address: str) -> None:
            comm = await dask_compat.open_comm(self._worker, address, _serve)
            with contextlib.ExitStack() as unless_kept:
                unless_kept.callback(comm.abort)
                await comm.write(self._device)
                if await comm.read():
                    self._comms[address] = comm
                    unless_kept.pop_all()

        async def connect_to(address: str) -> None:
            try:
                await self._watch([address], asyncio.wait_for(greet(address), _CONNECT_SECONDS))
            except OSError as error:
                logger.warning("refinement goes on without worker %s, which cannot be reached: %r", address, error)

        async def connect_to_all() -> None:
            await asyncio.gather(*map(connect_to, self._addresses))

        self._disconnect()
        self._loop.run(connect_to_all())
        self._addresses = sorted(self._comms)

    def tell(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> None:
        """Start a call on each worker, with its own arguments. The first after `connect` must be to `__init__`."""
        self._send(_pack((method, own)) for own in arguments)

    def tell_all(self, method: str, *arguments: object) -> None:
        self._send([_pack((method, arguments))] * len(self))

    def answers(self) -> list[Any]:
        """Each worker's next result that is not None. Raises a worker's error, or PeerLost."""

        async def read() -> list[Any]:
            try:
                return [await self._comms[address].read() for address in self._addresses]
            except OSError as error:
                raise PeerLost(str(error)) from error

        answers = [pickle.loads(data) for [data] in self._loop.run(self._watch(self._addresses, read()))]
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers

    def close(self) -> None:
        self._disconnect()
        self._loop.close()

    def _disconnect(self) -> None:
        while self._comms:
            self._comms.popitem()[1].abort()

    def _send(self, messages: Iterable[object]) -> None:
        """A lost worker shows in the next `answers`."""

        async def write() -> None:
            for address, message in zip(self._addresses, messages, strict=True):
                await _write(self._comms[address], message)

        try:
            self._loop.run(self._watch(self._addresses, write()))
        except PeerLost:
            for comm in self._comms.values():
                comm.abort()

    async def _watch(self, addresses: Sequence[str], call: Coroutine[Any, Any, Any]) -> Any:
        """Await `call`, unless the task is cancelled or the scheduler drops a worker: a hung one closes no comm."""

        async def until_one_leaves() -> None:
            while True:
                await asyncio.sleep(_SLOW_SECONDS)
                if gone := {*addresses} - await dask_compat.worker_addresses(self._worker):
                    raise PeerLost(f"{', '.join(gone)} left the cluster")

        tasks = [asyncio.create_task(call)]
        try:
            while not (done := (await asyncio.wait(tasks, timeout=_POLL_SECONDS, return_when="FIRST_COMPLETED"))[0]):
                self._monitor.check()
                if len(tasks) == 1:
                    tasks.append(asyncio.create_task(until_one_leaves()))
            return done.pop().result()
        finally:
            for task in tasks:
                task.cancel()


def _pack(message: object) -> object:
    """Dask sends plain bytes fastest, but copies them and takes at most 2 GiB. Large ones go as frames."""
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    # In a list, because a comm within one process unwraps `to_serialize` only inside a container.
    return [data if len(data) <= _INLINE_BYTES else to_serialize(memoryview(data))]


async def _write(comm: Comm, message: object) -> None:
    with contextlib.suppress(OSError):  # the next read reports it
        await comm.write(message)
        await dask_compat.flush(comm)


async def _serve(comm: Comm) -> None:
    """The other end: pass calls to the shard's thread until the task closes the comm, or dies."""
    try:
        # A CPU would hold up every round of a GPU, and round its sums otherwise.
        takes_part = await comm.read() == "cpu" or await asyncio.to_thread(has_gpu)
        await comm.write(takes_part)
    except OSError:
        return
    calls, loop = queue.SimpleQueue[bytes | None](), asyncio.get_running_loop()

    def reply(answer: object) -> None:
        # Wait for it to leave: work ahead would compete with the worker's event loop for the GIL.
        asyncio.run_coroutine_threadsafe(_write(comm, _pack(answer)), loop).result()

    def run() -> None:
        try:
            _run_calls(calls, reply)
        except BaseException:
            loop.call_soon_threadsafe(comm.abort)  # or the task would wait for ever
            raise

    threading.Thread(target=run, name="kmdr-peer", daemon=True).start()
    try:
        with contextlib.suppress(OSError):
            while True:
                calls.put((await comm.read())[0])
    finally:
        calls.put(None)


def _run_calls(calls: queue.SimpleQueue[bytes | None], reply: Callable[[object], object]) -> None:
    messages = map(pickle.loads, iter(calls.get, None))
    try:
        for _, arguments in messages:
            with contextlib.closing(Shard(*arguments)) as shard:
                for method, arguments in messages:
                    if (answer := getattr(shard, method)(*arguments)) is not None:
                        reply(answer)
                    while calls.empty() and shard.work_ahead():
                        pass
    except Exception as error:
        reply(error)
