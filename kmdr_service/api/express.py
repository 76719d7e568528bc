"""A short way to the prediction routes. FastAPI's routing and parameter checks take longer than a GPU's answer."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from kmdr_service.api.middleware.admission import Admission, Room
from kmdr_service.api.problems import answer_error


class Express:
    """Calls the POST routes of `routers` itself; they take the request alone. The app still describes them."""

    def __init__(self, app: FastAPI, routers: Iterable[APIRouter], room: Room) -> None:
        self._app = app
        self._room = room
        self._routes = [route for router in routers for route in router.routes if isinstance(route, APIRoute)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for route in self._routes if scope["method"] == "POST" else ():
            if match := route.path_regex.match(scope["path"]):
                scope.update(app=self._app, route=route, path_params=match.groupdict())
                with closing(Admission(self._room, scope, receive)) as admission:
                    request = Request(scope, admission.receive)
                    try:
                        response = await route.endpoint(request)
                    except Exception as error:
                        response = await answer_error(request, error)
                await response(scope, receive, send)
                return
        await self._app(scope, receive, send)


def path_parameter(name: str) -> dict[str, Any]:
    return {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}


def query_parameter(name: str, description: str) -> dict[str, Any]:
    return {"name": name, "in": "query", "description": description, "schema": {"type": "string"}}
