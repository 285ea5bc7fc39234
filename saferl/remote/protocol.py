"""The wire format: a line of JSON, then the bytes of the arrays that it lists. docs/remote.md specifies it.

Workers import this module too, so it needs only Python 3.10 and numpy.
"""

import json
import math
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

NAME = "saferl"
VERSION = 1
MAX_LINE_BYTES = 1 << 24
MAX_ARRAY_BYTES = 1 << 31
_MAX_AXES = 16
_TYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in ("bool", "uint8", "int32", "int64", "uint64", "float32", "float64")
}

#: Named values. Each is a numpy array, or anything that JSON holds.
Message = Mapping[str, Any]


class ProtocolError(Exception):
    """What was read is not a message."""


def encode(message: Message) -> bytes:
    arrays = {name: value for name, value in message.items() if isinstance(value, np.ndarray)}
    header = {name: value for name, value in message.items() if name not in arrays}
    if arrays:
        header["arrays"] = [
            {"name": name, "type": array.dtype.name, "shape": array.shape} for name, array in arrays.items()
        ]
    contents = [array.astype(_TYPES[array.dtype.name], copy=False).tobytes() for array in arrays.values()]
    return b"".join([json.dumps(header, allow_nan=False).encode(), b"\n", *contents])


def read_message(stream: IO[bytes]) -> Message:
    """Raises EOFError if the stream ends first."""
    line = stream.readline(MAX_LINE_BYTES)
    if len(line) < MAX_LINE_BYTES and not line.endswith(b"\n"):
        raise EOFError
    try:
        message: dict[str, Any] = {**json.loads(line)}
        listed = [(str(each["name"]), _TYPES[each["type"]], list(each["shape"])) for each in message.pop("arrays", ())]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ProtocolError(f"{line[:200]!r} is not the header of a message") from error
    room = MAX_ARRAY_BYTES
    for name, kind, shape in listed:
        counts = len(shape) <= _MAX_AXES and all(type(size) is int and size >= 0 for size in shape)
        # NumPy refuses vast axes even in an empty array.
        if not counts or math.prod(filter(None, shape)) > MAX_ARRAY_BYTES:
            raise ProtocolError(f"the array {name} cannot have the shape {shape[: _MAX_AXES + 1]}")
        length = math.prod(shape) * kind.itemsize
        room -= length
        if room < 0:
            raise ProtocolError(f"the arrays of one message exceed {MAX_ARRAY_BYTES} bytes")
        content = bytearray(stream.read(length))
        if len(content) < length:
            raise EOFError
        message[name] = np.frombuffer(content, kind).reshape(shape)
    return message
