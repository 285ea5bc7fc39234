"""A simulation that runs in other processes, over the pipe protocol. docs/remote_simulators.md specifies the calls."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import TypeAdapter, ValidationError

from saferl.core.arrays import Array, Floats, Ints
from saferl.core.errors import SafeRLError, require
from saferl.envs.simulated.backend import Description, Readings
from saferl.envs.simulated.settings import RemoteSettings
from saferl.remote.protocol import Message
from saferl.remote.worker import Worker

SERVICE = "simulator"


class RemoteBackend:
    """Episodes are dealt out to the servers in turn, and all servers work at once."""

    def __init__(self, settings: RemoteSettings) -> None:
        self._workers: list[Worker] = []
        try:
            for command in settings.commands * settings.servers:
                self._workers.append(Worker(_words(command), SERVICE, timeout=settings.timeout))
            first, *others = (_description(worker.call("describe")) for worker in self._workers)
            require(
                all(other == first for other in others), "The servers of env.command describe different simulations."
            )
        except BaseException:
            self.close()
            raise
        self.description = replace(first, capacity=first.capacity * len(self._workers))

    def reset(self, chance: Ints | Floats) -> Readings:
        return self._call("reset", np.arange(len(chance)), chance)

    def step(self, episodes: Ints, chance: Ints | Floats) -> Readings:
        return self._call("step", episodes, chance)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _call(self, name: str, episodes: Ints, chance: Array) -> Readings:
        own, servers = np.divmod(episodes, len(self._workers))
        shares = [(worker, np.flatnonzero(servers == index)) for index, worker in enumerate(self._workers)]
        shares = [(worker, rows) for worker, rows in shares if len(rows)]
        for worker, rows in shares:
            values = {"normals" if self.description.grey else "seeds": chance[rows]}
            worker.send(name, **values, **({"episodes": own[rows]} if name == "step" else {}))
        parts = [_readings(worker.receive(), len(rows), self.description.observed) for worker, rows in shares]
        order = np.argsort(np.concatenate([rows for _, rows in shares]))
        return Readings(*(np.concatenate(field)[order] for field in zip(*parts, strict=True)))


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise SafeRLError(f"env.command cannot be split into words: {error}.") from error


def _description(reply: Message) -> Description:
    try:
        return TypeAdapter(Description).validate_python(dict(reply), extra="forbid")
    except ValidationError as error:
        fault = error.errors()[0]
        raise SafeRLError(f"The server's answer to describe is wrong at {fault['loc'][0]}: {fault['msg']}.") from error


def _readings(reply: Message, count: int, observed: Sequence[str]) -> Readings:
    def field(name: str, shape: tuple[int, ...], default: float | None = None) -> Floats:
        if default is not None and name not in reply:
            return np.full(shape, default)
        try:
            return np.array(reply[name], np.float64).reshape(shape)
        except (KeyError, ValueError, TypeError) as error:
            raise SafeRLError(f"The server's answer needs '{name}', as numbers of shape {shape}.") from error

    event, terminal = field("event", (count,)), field("terminal", (count,), 0.0)
    require(not np.isnan(event + terminal).any(), "The server's 'event' and 'terminal' must be true or false.")
    observation = field("observation", (count, len(observed)), None if observed else 0.0)
    return Readings(
        field("log_prob", (count,), np.nan), field("distance", (count,)), event != 0, terminal != 0, observation
    )
