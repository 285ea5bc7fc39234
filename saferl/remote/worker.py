"""A worker process, as its caller sees it."""

import io
import json
import os
import select
import shlex
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self, cast

from saferl.core.errors import SafeRLError, require
from saferl.remote.protocol import MAX_LINE_BYTES, NAME, VERSION, Message, ProtocolError, encode, read_message

# Leads the worker's process group, and kills it once its own input ends, which happens however the caller ends.
_GUARD = ("/bin/sh", "-c", "read line; kill -s KILL 0")
_GRACE_SECONDS = 2.0
_QUOTED_LINES = 8
_BANNER_LINES = 200


class WorkerError(SafeRLError):
    """A worker failed, died, hung or broke the protocol."""


def module_command(python: Path | str, module: str) -> list[str]:
    """The command that runs one of saferl's worker modules in another interpreter."""
    return [str(python), str(Path(__file__).with_name("launch.py")), module]


class Worker:
    """Starts `command` without waiting for it. To keep several busy, `send` to each and then `receive` from each.

    `timeout` is in seconds, for each reply and for the start.
    """

    def __init__(self, command: Sequence[str], service: str, *, timeout: float = 120.0) -> None:
        require(os.name == "posix", f"The {service} worker needs Linux or macOS. On Windows, use WSL.")
        self._name, self._service, self.timeout = f"The {service} worker ({shlex.join(command)})", service, timeout
        self._greeted = False
        self._printed: deque[str] = deque(maxlen=_QUOTED_LINES)
        pipe = subprocess.PIPE
        self._guard = subprocess.Popen(_GUARD, stdin=pipe, process_group=0)
        try:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, process_group=self._guard.pid
            )
        except OSError as error:
            self._guard.communicate()
            raise WorkerError(f"{self._name} cannot be started: {error.strerror}. Check the command.") from error
        self._pipes = _Pipes(cast(IO[bytes], self._process.stdout), cast(IO[bytes], self._process.stdin))
        self._replies = io.BufferedReader(self._pipes)
        self._relay = threading.Thread(target=self._relay_prints, daemon=True)
        self._relay.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, name: str, /, **values: Any) -> Message:
        self.send(name, **values)
        return self.receive()

    def send(self, name: str, /, **values: Any) -> None:
        request = encode({"call": name, **values})
        with self._exchange():
            if not self._greeted:
                self._await_greeting()
            self._pipes.write_all(request)

    def receive(self) -> Message:
        with self._exchange():
            reply = read_message(self._replies)
        if "error" in reply:
            raise WorkerError(f"{self._name} failed: {reply['error']}")
        return reply

    def close(self, grace: float = _GRACE_SECONDS) -> None:
        """Ends the worker's input, and after `grace` seconds kills what is left of it and of its children."""
        try:
            if not grace:
                # Else it might still find its output closed, and print a traceback.
                self._process.kill()
            self._pipes.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace)
        finally:
            if self._guard.returncode is None:
                self._guard.communicate()
            self._process.kill()
            self._process.wait()
            self._relay.join(_GRACE_SECONDS)

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        """A failure leaves half a message in the pipe, so it ends the worker."""
        if self._pipes.closed:
            raise WorkerError(f"{self._name} has been closed.")
        self._pipes.deadline = time.monotonic() + self.timeout
        try:
            yield
        except (EOFError, BrokenPipeError) as error:
            self.close()
            status = self._process.returncode
            ending = f"was killed by signal {-status}" if status < 0 else f"ended with exit status {status}"
            raise self._failure(f"{ending} before it answered") from error
        except TimeoutError as error:
            self.close(0)
            raise self._failure(f"gave no answer in {self.timeout:.3g} s, and was stopped") from error
        except ProtocolError as error:
            self.close(0)
            raise self._failure(f"broke the protocol: {error}") from error
        except BaseException:
            self.close(0)
            raise

    def _await_greeting(self) -> None:
        """Login scripts on another machine may print first."""
        for _ in range(_BANNER_LINES):
            if not (line := self._replies.readline(MAX_LINE_BYTES)):
                raise EOFError
            try:
                greeting = {**json.loads(line)}
            except (ValueError, TypeError, RecursionError):
                greeting = {}
            if greeting.get("protocol") != NAME:
                self._show(line)
            elif (version := greeting.get("version")) != VERSION:
                raise ProtocolError(f"it speaks version {version}, and this saferl speaks version {VERSION}")
            elif greeting.get("service") != self._service:
                raise ProtocolError(f"it offers the service {greeting.get('service')!r}")
            else:
                self._greeted = True
                return
        raise ProtocolError(f"there is no greeting in its first {_BANNER_LINES} lines")

    def _relay_prints(self) -> None:
        with io.BufferedReader(cast(io.RawIOBase, self._process.stderr)) as printed:
            while line := printed.readline(MAX_LINE_BYTES):
                self._show(line)

    def _show(self, line: bytes) -> None:
        text = line.decode(errors="replace").rstrip()
        self._printed.append(text[:500])
        print(text, file=sys.stderr)

    def _failure(self, what: str) -> WorkerError:
        printed = "".join(f"\n  {line}" for line in list(self._printed))
        return WorkerError(f"{self._name} {what}." + (f" It last printed:{printed}" if printed else ""))


class _Pipes(io.RawIOBase):
    """Reads and writes that raise TimeoutError once `time.monotonic()` passes `deadline`."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        os.set_blocking(outgoing.fileno(), False)
        self.deadline = 0.0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._wait(self._incoming, select.POLLIN)
        return os.readv(self._incoming.fileno(), [buffer])

    def write_all(self, content: bytes) -> None:
        left = memoryview(content)
        while left:
            self._wait(self._outgoing, select.POLLOUT)
            left = left[self._outgoing.write(left) or 0 :]

    def close(self) -> None:
        self._outgoing.close()
        self._incoming.close()
        super().close()

    def _wait(self, stream: IO[bytes], event: int) -> None:
        poller = select.poll()
        poller.register(stream, event)
        while (left := self.deadline - time.monotonic()) > 0:
            if poller.poll(1000 * min(left, 3600)):
                return
        raise TimeoutError
