"""The keys of `env=point_goal`."""

from dataclasses import dataclass
from typing import Literal

from saferl.core.errors import require

TWIN_ID = "SafetyPointGoal1-v0"


@dataclass(frozen=True)
class PointGoalSettings:
    #: Any Safety-Gymnasium task that needs no screen. Only the default has a twin.
    id: str = TWIN_ID
    #: What agents train on. By default the twin, if the task has one.
    train_on: Literal["twin", "real"] | None = None
    #: What every other stage runs on.
    evaluate_on: Literal["twin", "real"] = "real"
    #: Shortens the task's own time limit.
    max_steps: int | None = None
    #: An interpreter that has safety-gymnasium. By default saferl builds one.
    python: str | None = None

    def __post_init__(self) -> None:
        require(self.max_steps is None or self.max_steps > 0, "env.max_steps must be at least 1, or null.")
        for key in ("train_on", "evaluate_on"):
            require(getattr(self, key) in ("twin", "real", None), f"env.{key} must be twin or real.")
            require(
                getattr(self, key) != "twin" or self.id == TWIN_ID,
                f"env.{key}=twin: only {TWIN_ID} has a twin, and env.id is {self.id}. Set env.{key}=real.",
            )
