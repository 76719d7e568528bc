"""Bounds the memory of large prediction requests: each waits for room before its body is read."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.types import Message, Receive, Scope

from kmdr_service.api.bodies import declared_length
from kmdr_service.service.settings import MIB

LARGE_BYTES = MIB
LARGEST_AT_ONCE = 2  # so that one can arrive while another is answered
WAIT_SECONDS = 60
# While others wait for room, a sender that falls MAX_LAG_SECONDS behind PACE is cut off.
MAX_LAG_SECONDS = 10.0
PACE = MIB  # bytes a second
_TICK_SECONDS = 1


class AdmittedRoute(APIRoute):
    """A route whose large bodies take room in `app.state.room`, and hold it until the answer is made."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_in_turn(request: Request) -> Response:
            async with aclosing(_admitted(request.app.state.room, request.scope, request.receive)) as messages:
                return await handle(Request(request.scope, messages.__anext__))

        return handle_in_turn


class Room:
    """The bytes that large bodies share, handed out in the order of asking. For one event loop."""

    def __init__(self, largest: int) -> None:
        self.largest = largest
        self._free = LARGEST_AT_ONCE * largest
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()

    @property
    def is_wanted(self) -> bool:
        return self._queue.locked()

    async def take(self, size: int) -> None:
        try:
            async with asyncio.timeout(WAIT_SECONDS), self._queue:
                while self._free < size:
                    self._freed.clear()
                    await self._freed.wait()
                self._free -= size
        except TimeoutError:
            detail = (
                f"other large requests have left no room for {WAIT_SECONDS} s; try again later, "
                f"or send at most {LARGE_BYTES:,} bytes a request, which never wait"
            )
            raise HTTPException(503, detail, {"Retry-After": "5"}) from None

    def give_back(self, size: int) -> None:
        self._free += size
        self._freed.set()


async def _admitted(room: Room, scope: Scope, receive: Receive) -> AsyncGenerator[Message, None]:
    """One request's messages. Room is taken once the body is known to be large, and given back on closing."""
    size, received = declared_length(scope), 0
    # A body past the limit is refused without a wait.
    if not LARGE_BYTES < size <= room.largest:
        while received <= LARGE_BYTES:
            piece = await receive()
            received += len(piece.get("body", b""))
            yield piece
        size = room.largest  # its length is not declared
    await room.take(size)
    try:
        lag = 0.0
        while lag < MAX_LAG_SECONDS or not room.is_wanted:
            start, message = time.monotonic(), None
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    message = await receive()
            # Count at most one tick: a longer wait means that the event loop was busy, not that the sender was slow.
            waited = min(time.monotonic() - start, _TICK_SECONDS)
            earned = len(message.get("body", b"")) / PACE if message else 0
            lag = min(max(lag + waited - earned, 0), MAX_LAG_SECONDS)
            if message:
                yield message
    finally:
        room.give_back(size)
    detail = (
        f"the body fell {MAX_LAG_SECONDS:g} s behind {PACE:,} bytes a second while other large requests waited; "
        f"send it faster, or as requests of at most {LARGE_BYTES:,} bytes"
    )
    raise HTTPException(408, detail, {"Connection": "close"})
