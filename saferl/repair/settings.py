"""The keys of the `repair` group."""

import math
from dataclasses import dataclass

from saferl.core.errors import require


@dataclass(frozen=True)
class PenaltySettings:
    rounds: int = 4
    #: Of training in each round. By default `agent.steps`.
    steps: int | None = None
    #: The first round's penalty for a step of certain danger, in units of the agent's mean absolute reward a step.
    weight: float = 7.0
    #: States of at least this risk are penalised.
    threshold: float = 0.3
    #: So are those this near to a counterexample's last states, in standard deviations of the risk's features.
    radius: float = 0.25
    #: The round that is kept is the safest of those that retain this share of the return, by two standard errors.
    keep_return: float = 0.8
    #: For each agent in the final comparison.
    episodes: int = 100

    def __post_init__(self) -> None:
        require(1 <= self.rounds <= 100, "repair.rounds must be between 1 and 100.")
        require(self.steps is None or self.steps >= 1, "repair.steps must be at least 1.")
        require(self.episodes >= 2, "repair.episodes must be at least 2.")
        for key in ("weight", "radius"):
            require(0 < getattr(self, key) < math.inf, f"repair.{key} must be positive.")
        for key in ("threshold", "keep_return"):
            require(0 <= getattr(self, key) <= 1, f"repair.{key} must lie between 0 and 1.")
