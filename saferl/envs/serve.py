"""Serves a simulation to `env=remote`: `python -m saferl.envs.serve TARGET`."""

import argparse
import hashlib
import json
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from saferl.core.arrays import Floats, Ints
from saferl.core.errors import SafeRLError, require
from saferl.envs.simulated.backend import LocalBackend, Readings
from saferl.envs.simulated.factory import simulation_maker
from saferl.envs.simulated.remote_backend import SERVICE
from saferl.envs.simulated.settings import EXAMPLES, SimulatorSettings
from saferl.envs.simulation import Simulation
from saferl.remote.protocol import Message
from saferl.remote.server import Calls, serve

_SHORTEST_SECRET = 16


def simulator_calls(make: Callable[[], Simulation], *, restricted: bool = False, secret: bytes | None = None) -> Calls:
    """A restricted server reveals only likelihood, distance and flags. With a secret, seeds mean nothing without it."""
    backend = LocalBackend(make, hidden=restricted or secret is not None)
    description = backend.description
    if restricted:
        description = replace(description, observed=(), log_modes=(0.0, 0.0))

    def chance(seeds: Ints | None = None, normals: Floats | None = None) -> Any:
        if description.grey:
            return np.asarray(normals, np.float64)
        return np.asarray(seeds, np.int64) if secret is None else _scrambled(np.asarray(seeds, np.int64), secret)

    def answer(readings: Readings) -> Message:
        return {name: value for name, value in readings._asdict().items() if name != "observation" or not restricted}

    calls: Calls = {
        "describe": lambda: asdict(description),
        "reset": lambda **values: answer(backend.reset(chance(**values))),
        "step": lambda episodes, **values: answer(backend.step(episodes, chance(**values))),
    }
    return {name: _discreet(call) for name, call in calls.items()} if restricted else calls


def _scrambled(seeds: Ints, secret: bytes) -> Ints:
    """BLAKE2 with a key is a pseudorandom function."""
    key = hashlib.blake2b(secret).digest()
    digests = (hashlib.blake2b(str(seed).encode(), key=key, digest_size=8).digest() for seed in seeds.tolist())
    return np.array([int.from_bytes(digest, "little") >> 1 for digest in digests], np.int64)


def _discreet(call: Callable[..., Message]) -> Callable[..., Message]:
    """An error's text may quote the simulation's state."""

    def guarded(**values: Any) -> Message:
        try:
            return call(**values)
        except Exception:
            traceback.print_exc()
            return {"error": "the simulation failed, and a restricted server tells why only in its --log"}

    return guarded


def _start(arguments: argparse.Namespace) -> Calls:
    secret = Path(arguments.secret).read_bytes().strip() if arguments.secret else None
    require(secret is None or len(secret) >= _SHORTEST_SECRET, f"The secret needs at least {_SHORTEST_SECRET} bytes.")
    if arguments.restricted or arguments.log:
        # Standard error reaches the caller.
        log = os.open(arguments.log or os.devnull, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        os.dup2(log, 1)
        os.dup2(log, 2)
    example = EXAMPLES.get(arguments.target)
    settings = (
        replace(example, **arguments.kwargs) if example else SimulatorSettings(arguments.target, arguments.kwargs)
    )
    return simulator_calls(simulation_maker(settings), restricted=arguments.restricted, secret=secret)


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m saferl.envs.serve", description=__doc__)
    parser.add_argument("target", help="file.py:Class, module.Class, or a shipped example such as pedestrian")
    parser.add_argument("--kwargs", type=json.loads, default={}, help="the class's arguments, as a JSON object")
    parser.add_argument("--restricted", action="store_true", help="reveal only likelihood, distance and flags")
    parser.add_argument("--secret", metavar="FILE", help="scramble seeds with the secret in this file")
    parser.add_argument("--log", metavar="FILE", help="write prints and errors here, and not to the caller")
    arguments = parser.parse_args(words)
    try:
        serve(SERVICE, lambda: _start(arguments))
    except (SafeRLError, OSError, TypeError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
