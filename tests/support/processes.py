"""Helpers for tests that run real processes."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_until(condition, seconds=180):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return value


def clean_environment(**variables):
    """This environment without the user's KMDR settings, in which `python` and the package are the ones under test."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("KMDR_")}
    paths = {"PATH": Path(sys.executable).parent, "PYTHONPATH": ROOT}
    joined = {name: os.pathsep.join(filter(None, [str(first), os.environ.get(name)])) for name, first in paths.items()}
    return inherited | joined | {name: str(value) for name, value in variables.items()}


@contextmanager
def started(command, **settings):
    """A process in a group of its own, all of which is killed at the end."""
    with subprocess.Popen(command, start_new_session=True, text=True, **settings) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
