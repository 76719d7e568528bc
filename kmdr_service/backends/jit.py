"""Numba's decorators, with the settings that all compiled CPU code shares and with their types kept."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from kmdr_service.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


def borrowing(function: Function) -> Function:
    """`compiled`, without allocation or reference counts: in a short loop their atomic operations cost most."""
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy", _nrt=False)(function))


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
