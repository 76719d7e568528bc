"""The FastAPI application."""

from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse
from starlette.types import ASGIApp

from kmdr_service.api.middleware.admission import Room
from kmdr_service.api.middleware.guards import Guard
from kmdr_service.api.oip import inference
from kmdr_service.api.problems import ANSWERED, DOCUMENTED, answer_error
from kmdr_service.api.routes import datasets, examples, jobs, models, predictions, status
from kmdr_service.service.core import Service
from kmdr_service.version import VERSION

WEB_FOLDER = Path(__file__).parent / "web"
_SWAGGER_FILES = ("swagger-ui-bundle.js", "swagger-ui.css")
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
    """The ASGI application of an open `service`: the REST API, the web page and Swagger UI, behind the key check."""
    app = _Api(
        title="KMDR Service",
        version=VERSION,
        description=_DESCRIPTION,
        openapi_tags=[{"name": tag} for tag in _TAGS],
        servers=[{"url": "."}],  # relative, so that "try it out" works under a proxy's prefix
        responses=DOCUMENTED,
        exception_handlers=dict.fromkeys(ANSWERED, answer_error),
        docs_url=None,
        redoc_url=None,
    )
    app.state.service = service
    app.state.room = Room(int(service.settings.max_request_bytes))
    # Routes are tried in order, so the predictions, whose latency matters most, come first.
    routers = [predictions.router, inference.infer_router, jobs.router, datasets.router, models.router]
    for router in (*routers, models.alias_router, inference.router, status.router, examples.router):
        app.include_router(router)

    def add_page(path: str, endpoint: Callable[[], Response]) -> None:
        app.add_api_route(path, endpoint, methods=["GET", "HEAD"], include_in_schema=False)

    add_page("/docs", _swagger_page)
    for name in _SWAGGER_FILES:
        add_page(f"/{name}", _sender(Path(str(files("fastapi_swagger.resources") / name))))
    # A route for each file, not a mount at "/", which would also answer for the API's wrong paths and methods.
    for file in filter(Path.is_file, WEB_FOLDER.rglob("*")):
        add_page(f"/{file.relative_to(WEB_FOLDER).as_posix()}", _sender(file))
    add_page("/", _sender(WEB_FOLDER / "index.html"))
    return Guard(app, service.settings, service.metrics)


def _swagger_page() -> Response:
    script, style = _SWAGGER_FILES
    return get_swagger_ui_html(
        title="KMDR Service API",
        openapi_url="openapi.json",
        swagger_js_url=script,
        swagger_css_url=style,
        swagger_favicon_url="icon.svg",
        swagger_ui_parameters={"validatorUrl": None},  # by default a badge is fetched from swagger.io
    )


def _sender(file: Path) -> Callable[[], Response]:
    return lambda: FileResponse(file, headers={"Cache-Control": "no-cache"})
