"""A blocking connection between two workers, whose waits can be cancelled."""

import contextlib
import io
import pickle
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from typing import Any

POLL_SECONDS = 0.1


class PeerLost(Exception):
    """The other end has gone, or can no longer be relied on."""


def pack(message: object) -> bytes:
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)


class Line:
    """One end of a connection whose other end is known to be of this cluster. It carries pickles, as Dask's do."""

    def __init__(self, connection: socket.socket, while_waiting: Callable[[float], None]) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._stream = _PatientStream(connection, while_waiting)
        self._reader, self._is_broken = io.BufferedReader(self._stream), False
        self.close = connection.close

    def send(self, message: bytes) -> None:
        """A failure shows at the next `receive`."""
        rest = memoryview(message)
        try:
            while rest and not self._is_broken:
                rest = rest[self._stream.write(rest) :]
        except (OSError, PeerLost):
            self._is_broken = True

    def has_news(self) -> bool:
        with self._stream.impatient():
            return bool(self._reader.peek(1))

    def receive(self) -> Any:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            if not self._is_broken:
                return pickle.load(self._reader)
        raise PeerLost

    def drain(self) -> None:
        """Until the other end closes. After a failure the next byte may be in the middle of a user's rows."""
        while self._reader.read1():
            pass


class _PatientStream(io.RawIOBase):
    """Blocks, but tells `while_waiting` how long it has, so that a wait can be cancelled."""

    def __init__(self, connection: socket.socket, while_waiting: Callable[[float], None]) -> None:
        connection.settimeout(POLL_SECONDS)
        self._socket, self._while_waiting = connection, while_waiting

    def readable(self) -> bool:
        return True

    @contextlib.contextmanager
    def impatient(self) -> Iterator[None]:
        self._socket.settimeout(0)
        yield
        self._socket.settimeout(POLL_SECONDS)

    def readinto(self, buffer: Any) -> int | None:
        with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError):
            return self._retry(self._socket.recv_into, buffer)
        return None

    def write(self, buffer: Any) -> int:
        return self._retry(self._socket.send, buffer)

    def _retry(self, transfer: Callable[[Any], int], buffer: Any) -> int:
        began = time.monotonic()
        while True:
            with contextlib.suppress(TimeoutError):
                return transfer(buffer)
            self._while_waiting(time.monotonic() - began)
