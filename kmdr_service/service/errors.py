"""The ways in which the service refuses a request that is well formed."""

import errno
import sqlite3
from collections.abc import Sequence

from kmdr_service.errors import InvalidInput


class NotFound(LookupError):
    """There is no such record."""


class Conflict(Exception):
    """The record's present state does not allow this."""


class Forbidden(Exception):
    """The settings do not allow this."""


class RefusedTable(InvalidInput):
    """A file that cannot be read as it is. `columns` are the names that options may refer to, if it has any."""

    def __init__(self, message: str, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.columns = list(columns)


class QueueFull(Exception):
    """Too many jobs are waiting."""


def is_storage_failure(error: BaseException) -> bool:
    """Whether the data directory refused a write: it is full, over quota or read-only."""
    if isinstance(error, sqlite3.OperationalError):
        return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY)
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def explain(error: BaseException) -> str:
    """The reason that a user is given for work that failed."""
    if is_storage_failure(error):
        reason = getattr(error, "strerror", None) or error
        return f"the data directory cannot be written ({reason}); free some disk space and try again"
    if isinstance(error, MemoryError):
        return f"out of memory ({str(error) or 'no size given'}); try again with less data or when less is running"
    if isinstance(error, ValueError | ConnectionError | NotFound):
        return str(error)
    return f"{type(error).__name__}: {error}"
