"""HTTP for the client: JSON and files each way, and what a refusal or silence raises. It knows no route."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

import httpx

from kmdr_service.errors import InvalidInput

Json = dict[str, Any]
PathLike = str | os.PathLike[str]

CONNECT_SECONDS = 10
_BLOCK_BYTES = 2**20
_FILE = {"Content-Type": "application/octet-stream"}


class ServiceError(InvalidInput):
    """The service refused a request. The message is the problem's `detail`."""

    def __init__(self, detail: str, status: int = 0) -> None:
        super().__init__(detail)
        self.status = status


class Connection:
    def __init__(self, url: str = "http://127.0.0.1:8000", api_key: str | None = None) -> None:
        self.url = url.rstrip("/")
        key = api_key or os.environ.get("KMDR_API_KEY")
        if not self.url.lower().startswith(("http://", "https://")):
            raise InvalidInput(f"the service's URL must start with http:// or https://, unlike {url!r}")
        try:
            self._http = httpx.Client(
                base_url=self.url,
                headers={b"Authorization": f"Bearer {key.strip()}".encode()} if key else None,
                timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),  # reading a large upload takes its time
            )
        except httpx.InvalidURL as error:
            raise InvalidInput(f"{url!r} is not a URL: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections, as leaving a `with` block does."""
        self._http.close()

    def _download(self, route: str, format: str, target: Path) -> Path:
        partial = target.with_name(f".kmdr-{uuid.uuid4().hex}.part")
        try:
            with self._open("GET", route, params={"format": format}) as response:
                with partial.open("wb") as file:
                    file.writelines(response.iter_bytes())
                partial.replace(target)
        except OSError as error:
            if error.filename is None:
                raise
            raise OSError(error.errno, error.strerror, str(target)) from None  # name the file that was asked for
        finally:
            partial.unlink(missing_ok=True)
        return target

    def _send_file(self, route: str, path: PathLike, options: Mapping[str, Any]) -> Json:
        source = Path(path)
        name = os.fsencode(source.name).decode(errors="replace")
        query = {"filename": name} | {option: value for option, value in options.items() if value is not None}
        with source.open("rb") as file:
            length = {"Content-Length": str(source.stat().st_size)} if source.is_file() else {}
            blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
            return self._call("POST", route, params=query, content=blocks, headers=_FILE | length)

    def _call(self, method: str, route: str, body: Json | None = None, **request: Any) -> Json:
        if body is not None:
            request["content"] = json.dumps(body, default=_plain)
            request["headers"] = request.get("headers", {}) | {"Content-Type": "application/json"}
        with self._open(method, route, **request) as response:
            content = response.read()
        try:
            return dict(json.loads(content or "{}"))
        except (ValueError, TypeError):
            raise ServiceError(f"{self.url} did not answer like a KMDR service", response.status_code) from None

    @contextmanager
    def _open(self, method: str, route: str, **request: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, route, **request) as response:
                if not response.is_success:
                    response.read()
                    is_problem = response.headers.get("content-type") == "application/problem+json"
                    other = f"{self.url} answered {response.status_code} {response.reason_phrase}"
                    raise ServiceError(response.json()["detail"] if is_problem else other, response.status_code)
                yield response
        except httpx.TransportError as error:
            reason = str(error) or type(error).__name__
            raise ConnectionError(f"no answer from {self.url} ({reason}); is `kmdr serve` running there?") from error


def _plain(value: Any) -> Any:
    """NumPy's arrays and numbers, dates, decimals, pandas' NA and any mapping, as JSON."""
    if isinstance(value, Mapping):
        return dict(value)
    if str(getattr(value, "dtype", "")).startswith("datetime64"):  # `tolist` would give nanoseconds as whole numbers
        return value.astype("datetime64[us]").tolist()
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, Decimal):
        return float(value)
    if type(value).__name__ == "NAType":
        return None
    raise InvalidInput(f"a {type(value).__name__} cannot be sent as JSON")
