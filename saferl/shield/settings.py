"""The keys of the `shield` group."""

import math
from dataclasses import dataclass
from typing import Literal

from saferl.core.errors import require


@dataclass(frozen=True)
class ShieldSettings:
    #: `pre`: the agent chooses among the allowed actions. `post`: a forbidden action is replaced.
    mode: Literal["pre", "post"] = "pre"
    #: False trains without the shield, and uses it only in the later stages.
    train: bool = True
    #: Taken from the reward in training for each action that is replaced.
    penalty: float = 0.0

    def __post_init__(self) -> None:
        require(self.mode in ("pre", "post"), "shield.mode must be pre or post.")
        require(0 <= self.penalty < math.inf, "shield.penalty must be finite and not negative: it is subtracted.")
        require(
            not self.penalty or (self.mode == "post" and self.train),
            "shield.penalty is for actions that are replaced in training. Set shield.mode=post and shield.train=true.",
        )


@dataclass(frozen=True)
class SynthesisSettings(ShieldSettings):
    #: A model whose estimated size is larger is refused.
    memory_gb: float = 8.0
    #: Write the product of a finite model and the formula as model.drn, which Storm reads.
    export: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.memory_gb > 0, "shield.memory_gb must be positive.")


@dataclass(frozen=True)
class GameSettings(SynthesisSettings):
    """Allows the actions after which the formula can still be kept, whatever the environment does."""

    #: On continuous states: the seconds after which the search for a grid stops.
    timeout: float = 300.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.timeout > 0, "shield.timeout must be positive.")


@dataclass(frozen=True)
class PredictiveSettings(ShieldSettings):
    """An action passes if a simulation of it, and of the backup after it, shows no violation."""

    #: The steps that are simulated, the action's own included.
    horizon: int = 50
    #: `heuristic`, an agent's file, or `python:` and a target as for `agent=python`.
    backup: str = "heuristic"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_horizon(self.horizon)


@dataclass(frozen=True)
class ProbabilisticSettings(SynthesisSettings):
    """An action's risk is the least probability of a violation within `horizon` steps that start with it."""

    horizon: int = 10
    #: The most risk that an action may have. Those of least risk are always allowed.
    threshold: float = 0.05
    #: True allows up to `1 + threshold` times the least risk in the state.
    relative: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_horizon(self.horizon)
        require(0 <= self.threshold < math.inf, "shield.threshold must be finite and not negative.")
        require(self.relative or self.threshold <= 1, "shield.threshold is a probability unless shield.relative=true.")


def _check_horizon(horizon: int) -> None:
    require(1 <= horizon <= 100_000, "shield.horizon must be between 1 and 100000 steps.")
