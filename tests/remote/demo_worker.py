"""A worker that misbehaves on request."""

import ctypes
import os
import subprocess
import sys
import time

from saferl.remote.server import serve


def chatter():
    print("from Python")
    os.write(1, b"from C\n")
    return {"read": sys.stdin.read()}


def die():
    print("last words", flush=True)
    os._exit(3)


def spawn():
    return {"pids": [os.getpid(), subprocess.Popen(["sleep", "600"]).pid]}


def hang():
    # With the interpreter's lock held, so that no thread of its own could end it.
    ctypes.PyDLL(None).sleep(600)


def meet(mine, other):
    """Returns only if another worker is in the same call at the same time."""
    os.mkdir(mine)  # noqa: PTH102
    while not os.path.exists(other):  # noqa: PTH110
        time.sleep(0.01)
    return {}


calls = {each.__name__: each for each in (chatter, die, spawn, hang, meet)}
serve("demo", lambda: {**calls, "echo": lambda **values: values, "fail": lambda: 1 / 0})
