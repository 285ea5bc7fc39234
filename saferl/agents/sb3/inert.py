"""Reads a pickle as data. Every class and function in it, NumPy's too, becomes a stand-in that only records."""

import io
import pickle
from typing import Any

import numpy as np

from saferl.core.arrays import Array


class Inert:
    """What a pickle would have built: `origin(*args)`, given `state`. A mere reference is a subclass."""

    origin = ""
    args: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *args: Any, **kwargs: Any) -> "Inert":
        self = super().__new__(cls)
        self.args = args
        return self

    def __call__(self, *args: Any) -> "Inert":
        return Inert(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    # Containers, such as a deque, are filled through these.
    def __setitem__(self, key: Any, value: Any) -> None:
        return

    def extend(self, items: Any) -> None:
        return


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return dict
        return type("Inert", (Inert,), {"origin": f"{module}.{name}"})


def read_pickle(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()


def reference(value: Any) -> str | None:
    """The dotted name of the class or function that `value` refers to. None for one that was saved with its code."""
    return value.origin if isinstance(value, type) and issubclass(value, Inert) else None


def as_array(value: Any) -> Array:
    """The numbers of a recorded NumPy array or scalar, or of a plain Python value."""
    if not isinstance(value, Inert):
        return np.asarray(value)
    match value.origin.rpartition(".")[2]:
        case "_reconstruct":
            _, shape, dtype, fortran, content = value.state
            order = "F" if fortran else "C"
        case "_frombuffer":
            content, dtype, shape, order = value.args
        case "scalar":
            (dtype, content), shape, order = value.args, (), "C"
        case _:
            raise ValueError(f"{value.origin} is not an array")
    # NumPy refuses to make objects from a buffer, so this yields plain numbers or raises.
    numbers = np.frombuffer(content, np.dtype(dtype.args[0]).newbyteorder(dtype.state[1]))
    return numbers.reshape(shape, order="F" if order == "F" else "C").copy()
