"""The one way in which saferl compiles a hot loop."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with numba: cached on disk, free of the GIL, and in strict IEEE arithmetic (1/0 is inf)."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
