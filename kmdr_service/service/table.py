"""The records of one kind, as a table of the store."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any, Generic, Protocol, TypeVar

from pydantic_core import from_json

from kmdr_service.errors import Damaged
from kmdr_service.service import database
from kmdr_service.service.errors import NotFound
from kmdr_service.service.listing import Position, Query
from kmdr_service.service.logs import log
from kmdr_service.service.records import Record

R = TypeVar("R", bound=Record)


class Statements(Protocol):
    def execute(self, statement: str, *values: object) -> list[Any]: ...

    def execute_if_full(self, statement: str, *values: object) -> None: ...

    def transaction(self) -> AbstractContextManager[None]: ...


class Table(Generic[R]):
    """Numbered in the order of their creation. A damaged one is logged and left out of lists."""

    def __init__(self, store: Statements, name: str, noun: str, parse: Callable[[str], R]) -> None:
        self._store = store
        self._name = name
        self._noun = noun
        self._parse = parse

    def put(self, record: R) -> None:
        is_stopped = getattr(record, "state", None) in ("cancelled", "failed")
        execute = self._store.execute_if_full if is_stopped else self._store.execute
        put_row(lambda statement, values: execute(statement, *values), self._name, record)

    def get(self, record_id: str) -> R:
        found = self._select("id = ?", record_id)
        if not found:
            raise NotFound(f"there is no {self._noun} {record_id!r}; GET /v1/{self._name} lists them")
        return parse_row(self._parse, *found[0])

    def change(self, record_id: str, changes: dict[str, Any]) -> R:
        with self._store.transaction():
            record = self.get(record_id).model_copy(update=changes)
            self.put(record)
        return record

    def delete(self, record_id: str) -> None:
        self._store.execute_if_full(f"DELETE FROM {self._name} WHERE id = ?", record_id)

    def in_state(self, state: str) -> list[R]:
        """Oldest first."""
        return list(self._sound(self._select("state = ? ORDER BY number", state)))

    def ids_with(self, column: str, value: str | None) -> list[str]:
        """`column` is one of `listing.COLUMNS`."""
        return [found for (found,) in self._store.execute(f"{self._listed('id')} WHERE {column} IS ?", value)]

    def titles(self) -> dict[str, str]:
        """What each record is called, by its id."""
        return dict(self._store.execute(self._listed("id, title")))

    def page(self, limit: int, start: Position | None, query: Query = Query()) -> tuple[list[R], Position | None]:  # noqa: B008 - frozen
        """The records that match, and where the next page starts if there is one."""
        statement, values = query.as_sql(self._name, limit + 1, start)
        found = self._store.execute(statement, *values)
        rows = [row for number, _ in found[:limit] for row in self._select("number = ?", number)]
        return list(self._sound(rows)), query.position(*found[limit - 1]) if len(found) > limit else None

    def _listed(self, columns: str) -> str:
        return f"SELECT {columns} FROM {self._name} INDEXED BY {self._name}_listed"

    def _select(self, condition: str, *values: object) -> list[Any]:
        return self._store.execute(f"SELECT {database.STORED} FROM {self._name} WHERE {condition}", *values)

    def _sound(self, rows: list[Any]) -> Iterator[R]:
        for row in rows:
            try:
                yield parse_row(self._parse, *row)
            except Damaged as error:
                log("damaged record", level=logging.ERROR, error=str(error))


def put_row(execute: Callable[[str, Any], object], table: str, record: Record) -> None:
    text = record.model_dump_json()
    execute(*database.putting(table, from_json(text), text))


def parse_row(parse: Callable[[str], R], record_id: str, state: str | None, text: str, crc32: int | None = None) -> R:
    if database.is_as_written(record_id, state, text, crc32):
        with suppress(ValueError, TypeError):
            return parse(text)
    raise database.damaged(f"the record of {record_id} is not as it was written, and can only be deleted")
