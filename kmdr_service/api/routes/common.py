"""What the routes share: the service, and paged lists."""

from typing import Annotated, Generic, TypeVar
from urllib.parse import urlencode

from fastapi import Depends, Query, Request
from pydantic import BaseModel, Field

from kmdr_service.service.core import Service

Item = TypeVar("Item")


async def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(service_of)]
Filename = Annotated[str | None, Query(description="The file's name, for the record and for messages.")]
Limit = Annotated[int, Query(ge=1, le=1_000, description="Records on a page.")]
Cursor = Annotated[int | None, Query(ge=1, le=2**53, description="Taken from `next`.")]
PAGE_SIZE = 50


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(default=None, description="The path and query of the next page, if there is one.")


def page_of(request: Request, items: list[Item], cursor: int | None) -> dict[str, object]:
    if cursor is None:
        return {"items": items}
    query = urlencode({**request.query_params, "cursor": cursor})
    return {"items": items, "next": f"{request.scope['path']}?{query}"}
