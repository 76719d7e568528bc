"""Large prediction requests take turns. The server runs in this process, so that its patience can be shortened."""

import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPResponse

import httpx
import pytest

from kmdr_service.api import app
from kmdr_service.api.middleware import admission
from kmdr_service.api.server import running
from kmdr_service.service.settings import MIB, Settings
from tests.support.made_models import NARROW_LIBSVM_MODEL
from tests.support.processes import wait_until
from tests.support.servers import ok, refusal

LIMIT = 3 * MIB
REQUESTS = {
    "/v1/models/{}/predict": {"rows": [[1]]},
    "/v2/models/{}/infer": {"inputs": [{"name": "x", "shape": [1, 1], "datatype": "FP64", "data": [1]}]},
}
JSON = {"Content-Type": "application/json"}


class Sender:
    """Announces a body and holds it back. The server says "100 Continue" when it begins to read."""

    def __init__(self, url, body):
        self._body = body
        self._socket = socket.create_connection((url.host, url.port), timeout=60)
        headers = JSON | {"Host": url.host, "Content-Length": len(body), "Expect": "100-continue"}
        lines = [f"POST {url.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        self._socket.sendall("\r\n".join(lines).encode())
        self.close, self.fileno = self._socket.close, self._socket.fileno

    def admitted(self):
        assert self._socket.recv(1_000) == b"HTTP/1.1 100 Continue\r\n\r\n"
        return self

    def answer(self):
        with closing(HTTPResponse(self._socket)) as response:
            response.begin()
            return httpx.Response(response.status, headers=response.getheaders(), content=response.read())

    def finish(self):
        self._socket.sendall(self._body)
        return ok(self.answer())


class Route:
    def __init__(self, url, request, room, stack):
        self._url, self._request, self.room, self._stack = httpx.URL(url), request, room, stack

    def body(self, size):
        return json.dumps(self._request).encode().ljust(size)

    def post(self, content):
        return httpx.post(self._url, content=content, headers=JSON, timeout=60)

    def announce(self, size=LIMIT):
        return self._stack.enter_context(closing(Sender(self._url, self.body(size))))

    def fill(self):
        return [self.announce().admitted() for _ in range(2)]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    room, folder = admission.Room(LIMIT), tmp_path_factory.mktemp("data")
    settings = Settings(port=0, dashboard_port=0, device="cpu", data_dir=folder, max_request_bytes=LIMIT, api_key=None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(app, "Room", {LIMIT: room}.get)
        with running(settings) as url:
            yield url, ok(httpx.post(f"{url}/v1/models", content=NARROW_LIBSVM_MODEL, timeout=60), 201)["id"], room


@pytest.fixture(params=REQUESTS)
def route(request, service, monkeypatch):
    monkeypatch.setattr(admission, "MAX_LAG_SECONDS", 600)
    url, model, room = service
    with ExitStack() as stack:
        yield Route(url + request.param.format(model), REQUESTS[request.param], room, stack)


def test_a_large_request_waits_unread_and_a_small_one_passes(route):
    first, second = route.fill()
    third = route.announce(MIB + 1)
    wait_until(lambda: route.room.is_wanted, 60)
    ok(route.post(route.body(MIB)))
    ok(route.post(iter([route.body(MIB)])))
    assert "KMDR_MAX_REQUEST_BYTES" in refusal(route.announce(LIMIT + 1).answer(), 413)
    assert route.room.is_wanted
    first.finish()
    third.admitted().finish()
    second.finish()


def test_room_is_counted_in_bytes(route):
    senders = [route.announce(LIMIT // 2).admitted() for _ in range(4)]
    last = route.announce(LIMIT // 2)
    wait_until(lambda: route.room.is_wanted, 60)
    senders[0].finish()
    last.admitted().finish()


def test_a_body_of_undeclared_length_waits_too(route):
    first, _ = route.fill()
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(route.post, iter([route.body(LIMIT)]))
        wait_until(lambda: route.room.is_wanted, 60)
        first.finish()
        ok(answer.result())


def test_refused_and_abandoned_requests_give_their_room_back(route):
    refusal(route.post(b"x" * LIMIT), 422)
    refusal(route.post(iter([route.body(LIMIT + 1)])), 413)
    senders = [*route.fill(), route.announce()]
    wait_until(lambda: route.room.is_wanted, 60)
    for sender in reversed(senders):
        sender.close()
    for sender in route.fill():
        sender.finish()


def test_a_long_wait_ends_in_a_refusal(route, monkeypatch):
    route.fill()
    monkeypatch.setattr(admission, "WAIT_SECONDS", 0.1)
    response = route.post(route.body(LIMIT))
    assert "other large requests" in refusal(response, 503) and response.headers["retry-after"]


def test_a_stalled_sender_loses_its_room_only_to_one_who_waits(route, monkeypatch):
    monkeypatch.setattr(admission, "MAX_LAG_SECONDS", 0)  # every sender is late
    route.announce().admitted().finish()
    monkeypatch.setattr(admission, "MAX_LAG_SECONDS", 0.5)
    stalled = route.fill()
    route.announce().admitted().finish()
    [cut, *_] = select.select(stalled, [], [], 60)[0]
    assert "other large requests waited" in refusal(cut.answer(), 408)
