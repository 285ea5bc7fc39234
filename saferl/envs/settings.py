"""The keys of the `env` group."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from saferl.core.errors import require
from saferl.core.ranges import at_least
from saferl.envs.point_goal.settings import PointGoalSettings

MAX_MAP_SIDE = 128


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


@dataclass(frozen=True)
class GridworldSettings:
    #: A map file, a shipped map (`seven_a`, `seven_b`), or `generated`.
    map: str = "seven_a"
    #: How many cells a guard sees straight ahead.
    vision: int = 2
    terminate_if_caught: bool = True
    max_steps: int = 100
    #: For `generated`: the side of the square, how many of each thing it holds, and the seed that places them.
    size: int = 7
    walls: int = 9
    guards: int = 2
    goals: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        _check_time_limit(self.max_steps)
        require(2 <= self.size <= MAX_MAP_SIDE, f"env.size must be between 2 and {MAX_MAP_SIDE}.")
        at_least(self, "env", 0, "vision", "walls", "guards", "goals", "seed")
        for key in ("size", "walls", "guards", "goals", "seed"):
            require(
                self.map == "generated" or getattr(self, key) == getattr(GridworldSettings, key),
                f"env.{key} shapes a generated map, but env.map is {self.map}. Add env.map=generated.",
            )
        require(
            self.walls + self.guards + self.goals < self.size**2,
            f"env.walls, env.guards, env.goals and the start do not fit on {self.size**2} cells. Raise env.size.",
        )


@dataclass(frozen=True)
class WaterTankSettings:
    max_steps: int = 100

    def __post_init__(self) -> None:
        _check_time_limit(self.max_steps)


EnvSettings: TypeAlias = ClassicSettings | GymSettings | GridworldSettings | WaterTankSettings | PointGoalSettings


def _check_time_limit(max_steps: int | None) -> None:
    require(max_steps is None or max_steps > 0, "env.max_steps must be at least 1, or null for the environment's own.")
