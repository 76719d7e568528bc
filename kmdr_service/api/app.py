"""The FastAPI application."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse, HTMLResponse
from starlette.types import ASGIApp

from kmdr_service.api.express import Express
from kmdr_service.api.middleware.admission import Room
from kmdr_service.api.middleware.guards import Guard
from kmdr_service.api.oip import inference
from kmdr_service.api.problems import DOCUMENTED, install_handlers
from kmdr_service.api.reference import render_reference
from kmdr_service.api.routes import datasets, examples, jobs, models, predictions, status
from kmdr_service.service.core import Service
from kmdr_service.version import VERSION

WEB_FOLDER = Path(__file__).parent / "web"
_TAGS = ["Data sets", "Jobs", "Models", "Aliases", "Open Inference Protocol", "Status"]
_DESCRIPTION = (
    "Upload a data set, submit a job, and predict with its model. Errors are RFC 9457 problem details whose `detail` "
    "says what to change. If the server has a key, send it as `Authorization: Bearer KEY`."
)


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        description = super().openapi()
        description["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"key": []}, {}]
        return description


def create_app(service: Service) -> ASGIApp:
    app = _Api(
        title="KMDR Service",
        version=VERSION,
        description=_DESCRIPTION,
        openapi_tags=[{"name": tag} for tag in _TAGS],
        responses=DOCUMENTED,
        docs_url=None,
        redoc_url=None,
    )
    app.state.service = service
    install_handlers(app)
    express = [predictions.express_router, inference.express_router]
    for router in (jobs.router, datasets.router, *express, models.router, models.alias_router):
        app.include_router(router)
    app.include_router(inference.router)
    app.include_router(status.router)
    app.include_router(examples.router)

    def add_page(path: str, endpoint: Callable[[], Response]) -> None:
        app.add_api_route(path, endpoint, methods=["GET", "HEAD"], include_in_schema=False)

    add_page("/docs", lambda: HTMLResponse(render_reference(app.openapi())))
    # A route for each file, not a mount at "/", which would also answer for the API's wrong paths and methods.
    for file in filter(Path.is_file, WEB_FOLDER.rglob("*")):
        add_page(f"/{file.relative_to(WEB_FOLDER).as_posix()}", _sender(file))
    add_page("/", _sender(WEB_FOLDER / "index.html"))
    room = Room(int(service.settings.max_request_bytes))
    return Guard(Express(app, express, room), service.settings, service.metrics)


def _sender(file: Path) -> Callable[[], Response]:
    return lambda: FileResponse(file, headers={"Cache-Control": "no-cache"})
