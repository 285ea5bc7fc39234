"""The keys of `smc=rare`."""

import math
from dataclasses import dataclass
from typing import Literal

from saferl.core.errors import require
from saferl.core.ranges import at_most

_FEWEST_EPISODES = 2000


@dataclass(frozen=True, kw_only=True)
class RareSettings:
    #: `auto` takes ordinary sampling if failures are common, importance sampling for a grey box, and else splitting.
    method: Literal["auto", "importance", "splitting"] = "auto"
    #: All are used, the pilot's included, so that the data have no say in when to stop.
    max_episodes: int = 200_000
    #: The half-width that counts as converged.
    epsilon: float = 0.1
    relative: bool = True
    kappa: float = 0.05
    #: Whether the upper limit is the sound one, which lies far above a rare failure's probability, or the asymptotic.
    #: By default it is asymptotic only after a thorough search for other ways of failing, and only if that converges.
    sound: bool | None = None
    #: The share of importance sampling's episodes that are ordinary ones. No weight exceeds its reciprocal.
    defensive: float = 0.5

    def __post_init__(self) -> None:
        require(self.max_episodes >= _FEWEST_EPISODES, f"smc=rare needs smc.max_episodes >= {_FEWEST_EPISODES}.")
        at_most(self, "smc", 100_000_000, "max_episodes")
        require(0 < self.epsilon < math.inf, "smc.epsilon must be finite and above 0.")
        require(1e-15 <= self.kappa < 1, "smc.kappa is the chance of an error. It must be from 1e-15 to below 1.")
        require(0 < self.defensive <= 1, "smc.defensive must be above 0 and at most 1.")
