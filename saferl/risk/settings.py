"""The keys of the `risk` group."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from saferl.core.errors import require

MAX_FEATURES = 32
Event: TypeAlias = Literal["cost", "violation"]


@dataclass(frozen=True)
class RiskSettings:
    #: The risk is that of an unsafe step among so many next ones. By default 20, and at most half the time limit.
    horizon: int | None = None
    #: An unsafe step has a positive cost, or makes the violation of `spec.formula` certain.
    #: By default `cost` if the formula reads the cost, and otherwise `violation`.
    event: Event | None = None
    #: By default 64,000 divided by the time limit, from 32 to 400. A recording gives all that it has.
    episodes: int | None = None

    def __post_init__(self) -> None:
        require(self.horizon is None or 1 <= self.horizon <= 100_000, "risk.horizon must be from 1 to 100000 steps.")
        require(self.event in ("cost", "violation", None), "risk.event must be cost or violation.")
        require(self.episodes is None or self.episodes >= 4, "risk.episodes must be at least 4.")


@dataclass(frozen=True)
class BinsSettings(RiskSettings):
    #: By default `hazard_proximity`, or else the first state signal that the formula reads.
    feature: str | None = None
    bins: int = 20
    #: By default [0, 1] for a proximity, and otherwise the range seen. The outer bins take what lies beyond.
    range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(2 <= self.bins <= 200, "risk.bins must be between 2 and 200.")
        low, high = self.range or (0, 1)
        require(-math.inf < low < high < math.inf, "risk.range must be [low, high] with low < high.")


@dataclass(frozen=True)
class LogisticSettings(RiskSettings):
    #: By default a few from the hazard lidar and the speed, or else the components of the observation.
    features: tuple[str, ...] | None = None
    #: The weight of the squared coefficients against the summed log loss.
    regularization: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.features is None or 1 <= len(set(self.features)) == len(self.features) <= MAX_FEATURES,
            f"risk.features must list 1 to {MAX_FEATURES} different features.",
        )
        require(0 < self.regularization < math.inf, "risk.regularization must be positive.")
