"""The keys of `verifier=markov`."""

from dataclasses import dataclass

from saferl.core.errors import require
from saferl.verify.settings import check_limits


@dataclass(frozen=True)
class MarkovSettings:
    #: The verdict is whether a hazard bin is reached within so many steps with at most `max_probability`.
    horizon: int = 50
    max_probability: float = 0.05
    #: More horizons to report.
    horizons: tuple[int, ...] = (5, 10, 20, 50, 100, 200)
    #: A bin of at least this risk is a hazard.
    threshold: float = 0.3
    #: Whether a bin without any labelled step is one too.
    unvisited_hazard: bool = False
    #: Seconds for the whole stage. It needs far less.
    timeout: float = 120.0

    def __post_init__(self) -> None:
        require(
            all(1 <= horizon <= 100_000 for horizon in (self.horizon, *self.horizons)) and len(self.horizons) <= 100,
            "verifier.horizon, and each of at most 100 verifier.horizons, must be between 1 and 100000 steps.",
        )
        require(0 < self.threshold <= 1, "verifier.threshold is a risk: above 0 and at most 1.")
        require(0 <= self.max_probability < 1, "verifier.max_probability must be at least 0 and below 1.")
        check_limits(None, self.timeout)
