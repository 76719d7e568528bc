"""Connections from a task to an object on each of the other workers.

A round of refinement lasts milliseconds. A Dask task or call for each worker would cost more than its arithmetic, so
Dask only makes the introductions, and the rounds go over a blocking socket to a thread of the other worker.
"""

import asyncio
import contextlib
import functools
import hmac
import logging
import pickle
import secrets
import socket
import threading
import time
from collections.abc import Sequence
from typing import Any, Protocol

import distributed
from distributed.comm.addressing import get_address_host

from kmdr_service.cluster.line import POLL_SECONDS, Line, PeerLost, pack
from kmdr_service.training.monitor import Monitor

_CONNECT_SECONDS = 2.0
_GREETING_SECONDS = 30.0
_SILENT_SECONDS = 600.0  # then the other end is taken to have vanished; a task that has not simply connects again
_ROLL_CALL_SECONDS = 1.0
_SECRET_BYTES = 32

logger = logging.getLogger(__name__)


class Peer(Protocol):
    def do_a_chore(self) -> bool:
        """Called between calls, again and again until it returns False."""

    def close(self) -> None: ...


class Peers:
    def __init__(self, addresses: Sequence[str], monitor: Monitor) -> None:
        self._worker: Any = distributed.get_worker()
        self._monitor = monitor
        self._addresses = sorted({*addresses} - {self._worker.address})
        self._lines: dict[str, Line] = {}
        self._next_roll_call = 0.0

    def __len__(self) -> int:
        return len(self._addresses)

    def connect(self) -> None:
        """Start afresh with each worker. One that cannot be reached is left out from now on."""
        self.close()
        for address, invitation in zip(self._addresses, self._on_loop(self._introduce()), strict=True):
            self._monitor.check()
            try:
                if isinstance(invitation, BaseException):
                    raise invitation
                connection = self._call(address, *invitation)
                self._lines[address] = Line(connection, functools.partial(self._while_waiting, address))
            except OSError as error:
                logger.warning("refinement goes on without worker %s, which cannot be reached: %s", address, error)
        self._addresses = list(self._lines)

    def tell(self, method: str | type[Peer], arguments: Sequence[tuple[Any, ...]]) -> None:
        """Start a call on each worker; the first after `connect` is to a class, and creates the worker's object.

        Calls that do not return None are answered, in order; so are all errors.
        """
        for line, own in zip(self._lines.values(), arguments, strict=True):
            line.send(pack((method, own)))

    def tell_all(self, method: str, *arguments: object) -> None:
        message = pack((method, arguments))
        for line in self._lines.values():
            line.send(message)

    def answers(self) -> list[Any]:
        """Read them before the next `tell`: two ends that both write to a full connection would wait for ever."""
        answers = []
        for line in self._lines.values():
            answers.append(line.receive())
            if isinstance(answers[-1], Exception):
                raise answers[-1]
        return answers

    def close(self) -> None:
        while self._lines:
            self._lines.popitem()[1].close()

    def _call(self, address: str, port: int, password: bytes, reply: bytes) -> socket.socket:
        with contextlib.ExitStack() as on_failure:
            connection = on_failure.enter_context(socket.create_connection((_host_of(address), port), _CONNECT_SECONDS))
            connection.settimeout(_GREETING_SECONDS)
            if _is_encrypted(self._worker):
                connection = on_failure.enter_context(
                    self._worker.connection_args["ssl_context"].wrap_socket(connection)
                )
            connection.sendall(password)
            if not _hears(connection, reply):
                raise ConnectionError("something else answers on its port")
            on_failure.pop_all()
        return connection

    def _while_waiting(self, address: str, _: float) -> None:
        self._monitor.check()
        if time.monotonic() > self._next_roll_call:  # a host that vanishes closes no sockets
            self._next_roll_call = time.monotonic() + _ROLL_CALL_SECONDS
            if address not in self._on_loop(self._present()):
                raise PeerLost(address)

    def _on_loop(self, call: Any) -> Any:
        future = asyncio.run_coroutine_threadsafe(call, self._worker.loop.asyncio_loop)
        while not future.done():
            with contextlib.suppress(TimeoutError):
                future.exception(POLL_SECONDS)
            self._monitor.check()
        return future.result()

    async def _present(self) -> Any:
        return await self._worker.scheduler.ncores()

    async def _introduce(self) -> list[Any]:
        """What each worker's `_listen` returns, or why it does not."""
        call = {"function": pickle.dumps(_listen), "args": pickle.dumps(()), "kwargs": pickle.dumps({})}

        async def ask(address: str) -> Any:
            request = asyncio.ensure_future(self._worker.rpc(address).run(**call))
            deadline = time.monotonic() + _GREETING_SECONDS / 2  # the others are waiting
            # Dask would go on trying to reach a dead worker for half a minute.
            while not (await asyncio.wait([request], timeout=_ROLL_CALL_SECONDS))[0]:
                if address not in await self._present() or time.monotonic() > deadline:
                    request.cancel()
                    raise ConnectionError("it does not answer")
            if request.result()["status"] != "OK":
                raise ConnectionError(request.result()["exception_text"])
            return request.result()["result"]

        return await asyncio.gather(*map(ask, self._addresses), return_exceptions=True)


def _give_up_in_the_end(seconds: float) -> None:
    if seconds > _SILENT_SECONDS:
        raise PeerLost


def _host_of(address: str) -> str:
    return "127.0.0.1" if address.startswith("inproc://") else get_address_host(address)


def _is_encrypted(worker: Any) -> bool:
    return bool(worker.address.startswith(("tls://", "wss://")))


def _hears(connection: socket.socket, secret: bytes) -> bool:
    with connection.makefile("rb") as reader:
        return hmac.compare_digest(reader.read(len(secret)), secret)


def _listen(dask_worker: Any) -> tuple[int, bytes, bytes]:
    """Runs on the other worker. Returns a port, open until the task has connected, and a secret for each to say."""
    password, reply = secrets.token_bytes(_SECRET_BYTES), secrets.token_bytes(_SECRET_BYTES)
    host = _host_of(dask_worker.address)
    server = socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0])
    context = dask_worker.security.get_listen_args("worker")["ssl_context"] if _is_encrypted(dask_worker) else None
    port: int = server.getsockname()[1]

    def run() -> None:
        with (
            contextlib.suppress(OSError, PeerLost),
            contextlib.closing(_admit(server, context, password, reply)) as line,
        ):
            _serve(line)

    threading.Thread(target=run, name="kmdr-peer", daemon=True).start()
    return port, password, reply


def _admit(server: socket.socket, context: Any, password: bytes, reply: bytes) -> Line:
    """The first caller that knows the password. Nothing else that a stranger sends is read."""
    deadline = time.monotonic() + _GREETING_SECONDS
    with server:
        while (left := deadline - time.monotonic()) > 0:
            server.settimeout(left)
            connection = server.accept()[0]
            with contextlib.suppress(OSError):
                connection.settimeout(min(left, 5 * _CONNECT_SECONDS))
                if context:
                    connection = context.wrap_socket(connection, server_side=True)
                if _hears(connection, password):
                    connection.sendall(reply)
                    return Line(connection, _give_up_in_the_end)
            connection.close()
    raise TimeoutError


def _serve(line: Line) -> None:
    """Until the task closes the connection, or dies."""
    try:
        kind, arguments = line.receive()
        with contextlib.closing(kind(*arguments)) as peer:
            while True:
                while not line.has_news() and peer.do_a_chore():
                    pass
                method, arguments = line.receive()
                if (answer := getattr(peer, method)(*arguments)) is not None:
                    line.send(pack(answer))
    except PeerLost:
        return
    except Exception as error:
        line.send(pack(error))
    line.drain()  # to close now would cut off a task that is still writing, before it has read why
