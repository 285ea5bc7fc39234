"""The keys of `verifier=crown`."""

import shutil
from dataclasses import dataclass
from typing import Literal

from saferl.core.errors import require
from saferl.verify.settings import RegionSettings, check_limits


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    """What computes the bounds on the network."""

    method: Literal["interval", "crown", "alpha"] = "crown"
    engine: Literal["saferl", "auto_lirpa"] = "saferl"
    #: An interpreter that has auto_LiRPA. By default a pinned side environment is built.
    python: str | None = None

    def check_engine(self) -> None:
        if self.python is not None:
            require(self.engine == "auto_lirpa", "verifier.python needs verifier.engine=auto_lirpa.")
            require(
                shutil.which(self.python) is not None,
                f"verifier.python: there is no program {self.python}. Name an interpreter that has auto_LiRPA.",
            )


@dataclass(frozen=True)
class CrownSettings(EngineSettings, RegionSettings):
    horizon: int | None = 10
    #: Seconds for the whole stage.
    timeout: float = 120.0
    #: How often a box is halved before it is given up as unknown.
    splits: int = 40
    #: Rounds of the search for the largest certified radius; 0 leaves it out.
    rounds: int = 3
    #: Seconds for each round.
    round_timeout: float = 5.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_limits(self.horizon, self.timeout)
        require(
            self.horizon is not None,
            "verifier=crown decides a fixed number of steps. Set verifier.horizon, or use verifier=reach for all time.",
        )
        require(self.splits >= 0, "verifier.splits cannot be negative.")
        require(0 <= self.rounds <= 20, "verifier.rounds must be between 0 and 20.")
        require(self.round_timeout > 0, "verifier.round_timeout must be a positive number of seconds.")
        self.check_engine()
