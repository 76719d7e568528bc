"""Logs as one JSON object a line."""

import json
import logging
from datetime import UTC, datetime

logger = logging.getLogger("kmdr_service")


def log(event: str, *, level: int = logging.INFO, cause: BaseException | None = None, **fields: object) -> None:
    logger.log(level, event, exc_info=cause, extra={"fields": fields})


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {"logger": record.name}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def log_to_stderr(level: str) -> None:
    """Our events from `level` up, and the libraries' warnings."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logger.setLevel(level.upper())
    dask = logging.getLogger("distributed")
    dask.handlers, dask.propagate = [], True
    dask.setLevel(logging.WARNING)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # a bad form is the caller's error, not ours
