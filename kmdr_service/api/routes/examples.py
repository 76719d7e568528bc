"""The web page's examples. They are files of the page, the same on every server, and no part of the REST API."""

from typing import Any

from fastapi import APIRouter, Response

from kmdr_service.examples.gallery import GALLERY
from kmdr_service.service.errors import NotFound

router = APIRouter(prefix="/examples", include_in_schema=False)


@router.get("")
def list_examples() -> list[dict[str, Any]]:
    return [
        {"name": name, "title": it.title, "summary": it.summary, "plan": it.plan.model_dump(exclude_unset=True)}
        for name, it in GALLERY.items()
    ]


@router.get("/{name}.csv")
def get_example(name: str) -> Response:
    if name not in GALLERY:
        raise NotFound(f"there is no such example; there are {', '.join(GALLERY)}")
    return Response(GALLERY[name].csv(), media_type="text/csv")
