"""The keys of the `env` group."""

from dataclasses import dataclass, field
from typing import Any, Literal

from saferl.core.errors import require


@dataclass(frozen=True)
class ClassicSettings:
    """One of Gymnasium's classic-control environments, with saferl's model of it."""

    name: Literal["cartpole", "mountaincar", "pendulum"]
    #: Replaces the environment's own time limit.
    max_steps: int | None = None

    def __post_init__(self) -> None:
        _check_time_limit(self.max_steps)


@dataclass(frozen=True)
class WrapperSettings:
    #: A wrapper class, or a function from an environment to an environment.
    target: str
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class GymSettings:
    #: A registered id, or `module:Id` to import the module that registers it.
    id: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    #: Applied in order, around the time limit.
    wrappers: tuple[str | WrapperSettings, ...] = ()
    #: A Python file that defines one `Model`, or `module:Class`.
    model: str | None = None
    #: The entry of `info` that holds the step's cost.
    cost_key: str = "cost"
    max_steps: int | None = None

    def __post_init__(self) -> None:
        _check_time_limit(self.max_steps)


def _check_time_limit(max_steps: int | None) -> None:
    require(max_steps is None or max_steps > 0, "env.max_steps must be at least 1, or null for the environment's own.")
