"""The keys of the `env` options that are simulations: the examples, a user's own, and a remote one."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from saferl.core.errors import require

#: A black box is driven by seeds, and keeps its variables to itself.
Form = Literal["grey", "black"]
_MAX_SERVERS = 256


@dataclass(frozen=True)
class Walk1dSettings:
    threshold: float = 10.0
    horizon: int = 10
    form: Form = "grey"

    def __post_init__(self) -> None:
        require(0 < self.threshold < math.inf, "env.threshold must be finite and above 0.")
        require(self.horizon >= 1, "env.horizon must be at least 1.")


@dataclass(frozen=True)
class ExampleSettings:
    name: Literal["walk2d", "pedestrian", "collision"]
    form: Form = "grey"


@dataclass(frozen=True)
class SimulatorSettings:
    #: A subclass of `GreyBox` or `BlackBox`, as `file.py:Class` or `module.Class`.
    target: str
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class RemoteSettings:
    #: Starts a server. It is split into words as a shell would, but no shell runs it. A list starts one for each.
    command: str | tuple[str, ...]
    #: How many times each command is started.
    servers: int = 1
    #: Seconds to wait for a server's start, and for each answer.
    timeout: float = 120.0

    def __post_init__(self) -> None:
        require(bool(self.commands) and all(map(str.strip, self.commands)), "env.command must not be empty.")
        require(1 <= self.servers <= _MAX_SERVERS, f"env.servers must be from 1 to {_MAX_SERVERS}.")
        require(0 < self.timeout < math.inf, "env.timeout must be finite and above 0.")

    @property
    def commands(self) -> tuple[str, ...]:
        return (self.command,) if isinstance(self.command, str) else self.command


SimulationSettings: TypeAlias = Walk1dSettings | ExampleSettings | SimulatorSettings | RemoteSettings
EXAMPLES: dict[str, Walk1dSettings | ExampleSettings] = {
    "walk1d": Walk1dSettings(),
    "walk2d": ExampleSettings("walk2d"),
    "pedestrian": ExampleSettings("pedestrian"),
    "collision": ExampleSettings("collision"),
}
