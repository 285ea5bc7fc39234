"""The keys of `shield=learned`."""

from dataclasses import dataclass
from typing import Literal

from saferl.core.errors import require
from saferl.risk.settings import Event
from saferl.shield.settings import ShieldSettings


@dataclass(frozen=True)
class LearnedSettings(ShieldSettings):
    """An action's risk is the learned chance of an unsafe step within `horizon` steps, if exploration follows it."""

    mode: Literal["pre", "post"] = "post"
    horizon: int = 10
    #: As `risk.event`.
    event: Event | None = None
    #: An action is replaced if its risk is above the threshold, and above the least risk by more than the margin.
    threshold: float = 0.1
    margin: float = 0.02
    #: Of exploration, to learn from.
    steps: int = 100_000
    #: Exploration keeps each random action for so many steps. By default 1 if actions are discrete, else 5.
    hold: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.horizon <= 100_000, "shield.horizon must be between 1 and 100000 steps.")
        require(self.event in ("cost", "violation", None), "shield.event must be cost or violation.")
        require(0 <= self.threshold < 1 and 0 <= self.margin < 1, "shield.threshold and shield.margin lie in [0, 1).")
        require(1000 <= self.steps <= 10_000_000, "shield.steps must be between 1000 and 10000000.")
        require(self.hold is None or self.hold >= 1, "shield.hold must be at least 1.")
