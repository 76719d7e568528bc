"""Who may call the API. The middleware is plain ASGI, which costs a prediction microseconds."""

import hmac
import ipaddress
import socket
import time

from fastapi import Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kmdr_service.api.bodies import limited
from kmdr_service.api.problems import problem
from kmdr_service.errors import InvalidInput
from kmdr_service.service.prometheus import Metrics
from kmdr_service.service.settings import Settings

_GUARDED = ("/v1", "/v2", "/metrics")
_OPEN = frozenset({"/v2/health/live", "/v2/health/ready"})
_SAFETY_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"content-security-policy", b"frame-ancestors 'none'")]


def check_exposure(address: str, settings: Settings) -> None:
    """`address` is the IP address that `settings.host` resolved to."""
    if not (ipaddress.ip_address(address).is_loopback or settings.api_key or settings.allow_unauthenticated):
        raise InvalidInput(
            f"listening on {settings.host} lets other machines in: set KMDR_API_KEY, or set "
            "KMDR_ALLOW_UNAUTHENTICATED=true if everyone who can reach the port may read and delete everything"
        )


class Guard:
    """Checks the key or, without one, that no other site's page is calling; bounds the body; times the request."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app = app
        self._key = settings.api_key.get_secret_value().strip().encode() if settings.api_key else None
        names = ["localhost", socket.gethostname(), settings.host, *settings.allowed_hosts]
        self._host_names = {name.lower() for name in names}
        self._seconds = metrics.request_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":  # has no caller, and no path
            return await self._app(scope, receive, send)
        start = time.perf_counter()
        path = scope["path"]

        async def send_and_time(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SAFETY_HEADERS]
                route = getattr(scope.get("route"), "path", None)
                name = f"{scope['method']} {route}" if route and message["status"] != 405 else "other"
                self._seconds.labels(name, message["status"]).observe(time.perf_counter() - start)
            await send(message)

        refusal = None
        if path.startswith(_GUARDED) and path not in _OPEN:
            headers = Headers(scope=scope)
            refusal = _check_key(path, headers, self._key) if self._key is not None else self._check_site(path, headers)
        await (refusal or self._app)(scope, limited(scope, receive), send_and_time)

    def _check_site(self, path: str, headers: Headers) -> Response | None:
        host = headers.get("host", "localhost").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        # Against DNS rebinding: another site's name can resolve to this machine, so accept only addresses and ours.
        if name not in self._host_names and not _is_address(name):
            return problem(path, 403, f"to be called as {name!r}, the server needs it in KMDR_ALLOWED_HOSTS, or a key")
        origin = headers.get("origin")
        is_other_origin = origin is not None and origin.lower().partition("://")[2] != host
        if is_other_origin or headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return problem(path, 403, "a page from another origin may not call this server")
        return None


def _check_key(path: str, headers: Headers, key: bytes) -> Response | None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if hmac.compare_digest(given.strip().encode("latin-1"), key) and key and scheme.lower() == "bearer":
        return None
    detail = "the API key is wrong" if given else "this server needs its API key"
    return problem(path, 401, f"{detail}; send Authorization: Bearer KEY", {"WWW-Authenticate": "Bearer"})


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
