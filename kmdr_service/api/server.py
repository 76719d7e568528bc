"""Running the service behind an HTTP server."""

import ipaddress
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import uvicorn

from kmdr_service.api.app import create_app
from kmdr_service.api.middleware.guards import check_exposure
from kmdr_service.errors import InvalidInput
from kmdr_service.service.core import Service, open_service
from kmdr_service.service.logs import log, log_to_stderr
from kmdr_service.service.settings import Settings

SHUTDOWN_SECONDS = 5  # for requests under way
KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep an idle connection, so that they close it, not we


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        config = uvicorn.Config(
            create_app(service),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.jobs.close()  # ends the open event streams, which uvicorn would wait for
        await super().shutdown(sockets)


def serve(settings: Settings) -> None:
    """Run the service that `settings` describe until SIGINT or SIGTERM. Unfinished jobs resume at the next start."""
    log_to_stderr(settings.log_level)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that the workers are stopped too
    with suppress(KeyboardInterrupt), _prepared(settings) as (server, listener):
        server.run([listener])


@contextmanager
def running(settings: Settings) -> Iterator[str]:
    """Run the service that `settings` describe on a background thread. Yields its base URL."""
    with _prepared(settings) as (server, listener):
        url = _url(listener)
        thread = threading.Thread(target=server.run, args=([listener],), name="kmdr-http", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def _prepared(settings: Settings) -> Iterator[tuple[_Server, socket.socket]]:
    # The port is tried first, so that a clash is reported before the slow start of a cluster.
    with _bind(settings) as listener:
        log("starting", data_dir=settings.data_dir)
        with open_service(settings) as service:
            server = _Server(service)
            listener.listen()
            dashboard = service.cluster.describe()["dashboard"]
            log("listening", url=_url(listener), device=service.device.name, dashboard=dashboard)
            yield server, listener


@contextmanager
def _bind(settings: Settings) -> Iterator[socket.socket]:
    with ExitStack() as stack:
        try:
            # With the protocol named, asyncio turns Nagle's algorithm off, which would add 40 ms to an answer.
            found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
            family, kind, protocol, _, address = min(found, key=lambda option: option[0] != socket.AF_INET)
            check_exposure(str(address[0]), settings)
            listener = stack.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        except (OSError, UnicodeError) as error:
            place, reason = f"{settings.host}:{settings.port}", getattr(error, "strerror", error)
            raise InvalidInput(f"cannot listen on {place}: {reason}; change --host or --port") from None
        yield listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if address.version == 6:
        return f"http://[{'::1' if address.is_unspecified else host}]:{port}"
    return f"http://{'127.0.0.1' if address.is_unspecified else host}:{port}"
