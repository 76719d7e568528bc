"""The package's exceptions. Only the front ends turn them into exit codes and HTTP statuses."""


class InvalidInput(ValueError):
    """Data, parameters or a model file cannot be used. The message names the cause and what to change."""


class LimitExceeded(InvalidInput):
    """The input is past a stated limit of size."""


class DeviceUnavailable(InvalidInput):
    """A GPU was asked for and there is none that works."""


class Cancelled(Exception):
    """Training was stopped on request."""
