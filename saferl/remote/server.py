"""The worker's side of the protocol. It needs only Python 3.10 and numpy."""

import os
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import IO

from saferl.remote.protocol import NAME, VERSION, Message, encode, read_message

Calls = Mapping[str, Callable[..., Message]]


def serve(service: str, start: Callable[[], Calls]) -> None:
    """Answers calls until standard input ends. Each call's values are its keyword arguments.

    From `start` on, whatever is printed goes to standard error, so imports that print belong inside it.
    """
    requests, replies = _take_standard_streams()
    with requests, replies:
        calls = start()
        reply = encode({"protocol": NAME, "version": VERSION, "service": service})
        while True:
            replies.write(reply)
            replies.flush()
            try:
                request = read_message(requests)
            except EOFError:
                return
            reply = _answer(calls, **request)


def _answer(calls: Calls, /, call: str = "", **values: object) -> bytes:
    try:
        return encode(calls[call](**values) if call in calls else {"error": f"there is no call {call!r}"})
    except Exception as error:
        traceback.print_exc()
        return encode({"error": f"{type(error).__name__}: {error}"})


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """By descriptor, which also keeps C libraries and child processes out of the conversation."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return streams
