"""What the routes share: the service, paged lists, and names."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import urlencode

from fastapi import Depends, Query, Request
from pydantic import BaseModel, Field

from kmdr_service.model.model import Task
from kmdr_service.service import listing
from kmdr_service.service.core import Service
from kmdr_service.service.listing import Position
from kmdr_service.service.naming import MAX_NAME_LENGTH, MAX_TAGS, Naming
from kmdr_service.training.params import parse

Item = TypeVar("Item")


async def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(service_of)]
Filename = Annotated[str | None, Query(description="The file's name, for the record and for messages.")]
Limit = Annotated[int, Query(ge=1, le=1_000, description="Records on a page.")]
Cursor = Annotated[int | None, Query(ge=1, le=2**53, description="Taken from `next`.")]
Reader = Callable[[int, Position | None, listing.Query], tuple[Sequence[object], Position | None]]
PAGE_SIZE = 50
NAMING_SCHEMAS: dict[str, Any] = Naming.model_json_schema()["properties"]
NAMING_PARAMETERS = [{"name": name, "in": "query", "schema": schema} for name, schema in NAMING_SCHEMAS.items()]
_WORDS = "Words that must all occur, in any case, in the id, names, tags, label, task, kernel or method."


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(default=None, description="The path and query of the next page, if there is one.")


@dataclass
class _Listing:
    """The query of a list."""

    request: Request
    limit: Limit = PAGE_SIZE
    cursor: Cursor = None
    after: Annotated[str | None, Query(description="Taken from `next`.")] = None
    q: Annotated[str, Query(max_length=MAX_NAME_LENGTH, description=_WORDS)] = ""
    tag: Annotated[list[str] | None, Query(max_length=MAX_TAGS, description="Repeat it to ask for several.")] = None
    dataset_id: str | None = None
    task: Task | None = None

    def page(self, read: Reader, sort: str, state: str | None = None) -> dict[str, object]:
        query = listing.Query(self.q, self.tag or (), self.dataset_id, state, self.task, sort)
        items, end = read(self.limit, Position(self.cursor, self.after) if self.cursor else None, query)
        if end is None:
            return {"items": items}
        pairs = [pair for pair in self.request.query_params.multi_items() if pair[0] not in ("cursor", "after")]
        pairs += [("cursor", str(end.number))] + [("after", end.value or "")] * (end.value is not None)
        return {"items": items, "next": f"{self.request.scope['path']}?{urlencode(pairs)}"}


Listing = Annotated[_Listing, Depends()]


def sort_parameter(table: str) -> Any:
    names = list(listing.SORTS[table])
    description = f"One of {', '.join(names)}. A minus before it puts the largest first."
    return Query(pattern=f"^-?({'|'.join(names)})$", description=description)


def split_naming(pairs: Iterable[tuple[str, str]]) -> tuple[Naming, list[tuple[str, str]]]:
    """The name and the tags in a query or a form, and its other pairs."""
    given: dict[str, Any] = {}
    others = []
    for key, value in pairs:
        if key == "tags":
            given.setdefault(key, []).append(value)
        elif key == "name":
            given[key] = value
        else:
            others.append((key, value))
    return parse(Naming, given), others
