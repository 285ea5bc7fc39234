"""The keys of `verifier=smt` and `verifier=crown` under `verifier.dynamics=fitted`."""

import math
from dataclasses import dataclass
from typing import Literal

from saferl.core.errors import require
from saferl.verify.crown.settings import EngineSettings
from saferl.verify.settings import check_limits


@dataclass(frozen=True)
class FittedSettings:
    dynamics: Literal["fitted"] = "fitted"
    #: The successor lies so many steps ahead.
    horizon: int = 1
    #: Seconds for the whole stage.
    timeout: float = 120.0
    #: One box around this point, in place of those around recorded states.
    center: tuple[float, ...] | None = None
    #: The half-width of each box, in standard deviations of each coordinate over the recorded episodes.
    radius: float = 0.1
    #: Multiples of the radius that are checked too, for the plot.
    scales: tuple[float, ...] = (0.25, 0.5, 2.0, 4.0, 8.0)
    #: Around the riskiest states. As many again stand at states of ever lower risk.
    boxes: int = 10
    #: A fit takes the transitions from inside its box, or the nearest ones until it has so many for each coefficient.
    samples: int = 60
    #: The risk that a successor must stay below.
    p0: float = 0.5

    def __post_init__(self) -> None:
        check_limits(self.horizon, self.timeout)
        require(0 <= self.radius < math.inf, "verifier.radius must be finite and not negative.")
        require(
            len(self.scales) <= 20 and all(0 < scale < math.inf for scale in self.scales),
            "verifier.scales must list at most 20 positive numbers.",
        )
        require(all(map(math.isfinite, self.center or ())), "verifier.center must hold finite numbers.")
        require(1 <= self.boxes <= 1000, "verifier.boxes must be between 1 and 1000.")
        require(self.samples >= 10, "verifier.samples must be at least 10.")
        require(0 < self.p0 < 1, "verifier.p0 must lie strictly between 0 and 1.")


@dataclass(frozen=True)
class FittedSmtSettings(FittedSettings):
    """Boxes lie in the space of the risk model's features."""


@dataclass(frozen=True)
class FittedCrownSettings(EngineSettings, FittedSettings):
    """Boxes lie in the space of observations."""

    radius: float = 0.02
    #: What is bounded, written as a feature. By default the mean of the `top_k` highest values of the hazard lidar or,
    #: without one, the risk.
    quantity: str | None = None
    top_k: int = 2
    #: A successor is unsafe where the quantity reaches this. The default suits the lidar; the risk has `p0`.
    threshold: float = 0.75

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.top_k <= 16, "verifier.top_k must be between 1 and 16.")
        require(math.isfinite(self.threshold), "verifier.threshold must be finite.")
        self.check_engine()
