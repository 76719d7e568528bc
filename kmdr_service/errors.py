"""The package's exceptions. Only the front ends turn them into exit codes and HTTP statuses."""

from pathlib import Path


class InvalidInput(ValueError):
    """Data, parameters or a model file cannot be used. The message names the cause and what to change."""


class LimitExceeded(InvalidInput):
    """The input is past a stated limit of size."""


class Damaged(InvalidInput):
    """A stored file is not as it was written. The message names it."""

    @classmethod
    def file(cls, path: Path, fault: str) -> "Damaged":
        name = f"{path.parent.name}/{path.name}"  # enough to find it, and no more of the server's disk
        return cls(f"the file {name} is damaged: {fault}; restore it from a backup, or delete what it belongs to")


class DeviceUnavailable(InvalidInput):
    """A GPU was asked for and there is none that works."""


class Cancelled(Exception):
    """Training was stopped on request."""
