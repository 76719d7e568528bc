"""Numba's decorators, with the settings that all compiled CPU code shares and with their types kept."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from kmdr_service.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

_BACKENDS = sorted((Path(__file__).parents[1] / "backends").rglob("*.py"))
_SOURCE_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _BACKENDS)).hexdigest()[:12]


def compiled(function: Function, **options: bool) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk."""
    dispatcher, name = numba.njit(nogil=True, error_model="numpy", **options)(function), function.__qualname__
    # Numba notices edits to the function's own file only, and fails on a cache that names a class which has moved.
    # It names the cache after the function, so each version of the backends gets its own.
    function.__qualname__ = f"{name}.{_SOURCE_DIGEST}"
    dispatcher.enable_caching()
    function.__qualname__ = name
    return cast(Function, dispatcher)


def borrowing(function: Function) -> Function:
    """`compiled`, without allocation or reference counts: in a short loop their atomic operations cost most."""
    return compiled(function, _nrt=False)


def inlined(function: Function) -> Function:
    """For helpers of `compiled` functions."""
    return cast(Function, numba.njit(forceinline=True, error_model="numpy")(function))


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))


def read_only(array: Array) -> Array:
    """A C-ordered view that cannot be written, so that mapped files and plain arrays share one compilation."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
