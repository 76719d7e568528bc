"""Finding records. What a list is searched, filtered and sorted by is copied from each record into indexed columns."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from kmdr_service.errors import InvalidInput

# One index holds them all, so a search never reads the records, whose reports are a hundred times as long.
COLUMNS = ("title", "words", "tags", "dataset_id", "task", "score", "size")
# For each table, the names that `sort` takes, and their columns.
_COMMON = {"created_at": "number", "name": "title"}
SORTS = {
    "datasets": _COMMON | {"rows": "size"},
    "jobs": _COMMON | {"score": "score", "seconds": "size"},
    "models": _COMMON | {"score": "score", "support_vectors": "size"},
}
NEWEST_FIRST = "-created_at"
_FAR = 1e308


@dataclass(frozen=True)
class Position:
    """Where a page ended. It holds even if that record is deleted."""

    number: int
    value: str | None = None  # of the column that is sorted by


@dataclass(frozen=True)
class Query:
    text: str = ""  # each of its words must occur
    tags: Sequence[str] = ()
    dataset_id: str | None = None
    state: str | None = None
    task: str | None = None
    sort: str = NEWEST_FIRST

    def as_sql(self, table: str, limit: int, start: Position | None) -> tuple[str, list[object]]:
        """Selects the number and the sorted value of each record that matches, from after `start`."""
        exact = {"dataset_id": self.dataset_id, "state": self.state, "task": self.task}
        tests: list[tuple[str, *tuple[object, ...]]] = [(f"{name} = ?", it) for name, it in exact.items() if it]
        tests += [("instr(words, ?)", word) for word in _folded(self.text).split()]
        tests += [("instr(tags, ?)", _between_lines([tag.strip()])) for tag in self.tags if tag.strip()]
        column, is_falling = SORTS[table][self.sort.removeprefix("-")], self.sort.startswith("-")
        # Records without a score or a size come last, either way.
        key = "title COLLATE NOCASE" if column == "title" else f"coalesce({column}, {-_FAR if is_falling else _FAR})"
        if start:
            tests.append((f"({key}, number) {'<' if is_falling else '>'} (?, ?)", _value(column, start), start.number))
        where, order = " AND ".join(test for test, *_ in tests) or "1", "DESC" if is_falling else "ASC"
        statement = (
            f"SELECT number, {key} FROM {table} INDEXED BY {table}_listed WHERE {where} "
            f"ORDER BY {f'2 {order}, ' * (column != 'number')}number {order} LIMIT ?"
        )
        return statement, [*(value for _, *values in tests for value in values), limit]

    def position(self, number: int, value: object) -> Position:
        return Position(number, None if self.sort.endswith("created_at") else str(value))


def _value(column: str, start: Position) -> object:
    try:
        if column == "number":
            return start.number
        if start.value is not None:
            return start.value if column == "title" else float(start.value)
    except ValueError:
        pass
    raise InvalidInput("`cursor` and `after` do not belong to this `sort`; take the next page's address from `next`")


def title_of(record: Mapping[str, Any]) -> str:
    """What a record, as JSON, is called in a list."""
    return str(record.get("name") or record.get("filename") or record.get("dataset_name") or record["id"])


def column_values(record: Mapping[str, Any]) -> tuple[object, ...]:
    """`COLUMNS`, for a record as JSON."""
    report, tags = record.get("report") or {}, record.get("tags", [])
    named = ("id", "name", "filename", "dataset_name", "model_name", "dataset_id", "label", "task", "kind")
    kernel = record.get("kernel", {}).get("name") or _within(report, "params", "kernel")
    words = [*map(record.get, named), *tags, kernel, report.get("method")]
    return (
        title_of(record),
        _folded("\n".join(word for word in words if isinstance(word, str))),
        _between_lines(tags),
        record.get("dataset_id", record["id"]),
        record.get("task"),
        _score(report),
        record.get("rows", record.get("support_vectors", _seconds(record))),
    )


def has_words(query: str, *texts: str) -> bool:
    """`Query.text`'s test, for what is not in a table."""
    words = _folded("\n".join(texts))
    return all(word in words for word in _folded(query).split())


def _folded(text: str) -> str:
    """macOS writes the accents of a file's name as characters of their own, and a keyboard does not."""
    return unicodedata.normalize("NFKC", text).casefold().encode(errors="replace").decode()


def _between_lines(tags: Sequence[str]) -> str:
    return "".join(f"\n{tag}\n" for tag in tags)


def _within(value: Any, *keys: str) -> Any:
    """An imported model's report holds whatever its file did."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _score(report: Mapping[str, Any]) -> float | None:
    """The accuracy or the R² on rows that the model did not train on."""
    scores = report.get("test") or _within(report, "auto", "scores") or report.get("out_of_bag")
    match report.get("refit"):
        case {"metric": str(metric), "scores": [*_, {"score": score}]} if not scores:
            scores = {metric: score}
    accuracy, r2, rmse = (_finite(_within(scores, name)) for name in ("accuracy", "r2", "rmse"))
    if r2 is None and rmse is not None and (trivial := _finite(_within(report, "baseline", "rmse"))):
        r2 = _finite(1 - (rmse / trivial) * (rmse / trivial))
    return r2 if accuracy is None else accuracy


def _finite(value: object) -> float | None:
    return value if isinstance(value, float) and math.isfinite(value) else None


def _seconds(job: Mapping[str, Any]) -> float | None:
    if not (job.get("started_at") and job.get("finished_at")):
        return None
    return (datetime.fromisoformat(job["finished_at"]) - datetime.fromisoformat(job["started_at"])).total_seconds()
