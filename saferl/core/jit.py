"""The one way in which saferl compiles a hot loop."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with numba: cached on disk, free of the GIL, and in strict IEEE arithmetic (1/0 is inf)."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # numba raises if neither the installation nor the home folder is writable. Each process then compiles for itself.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)
