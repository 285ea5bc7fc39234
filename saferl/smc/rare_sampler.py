"""What the estimators of rare failures share: counted episodes, and the form of an estimate."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from saferl.core.arrays import Floats, Ints
from saferl.rollout.script import Scripts
from saferl.search.problem import Episodes, StressProblem
from saferl.smc.tally import Interval


@dataclass(frozen=True)
class Estimate:
    #: Unbiased.
    value: float
    #: Holds whatever the pilot has missed.
    sound: Interval
    #: An upper limit that holds if it has missed nothing. None where the diagnostics are too poor for one.
    asymptotic: float | None
    diagnostics: Mapping[str, float]


@dataclass
class Sampler:
    problem: StressProblem
    generator: np.random.Generator
    advance: Callable[[float], None]
    episodes: int = 0

    def sample(self, count: int) -> Scripts:
        return self.problem.sample(self.generator, count)

    def play(self, scripts: Scripts) -> Episodes:
        self.episodes += len(scripts)
        self.advance(len(scripts))
        return self.problem.run(scripts)

    def run(self, scripts: Scripts) -> tuple[Floats, Ints]:
        """How close each episode came, with minus infinity for a failure, and its number of steps."""
        closest, steps = [np.empty(0)], [np.empty(0, np.int64)]
        for first in range(0, len(scripts), self.problem.batch):
            episodes = self.play(scripts[first : first + self.problem.batch])
            closest.append(episodes.closest)
            steps.append(episodes.steps)
        return np.concatenate(closest), np.concatenate(steps)


def effective_count(weights: Floats) -> float:
    """How many equal weights would be as informative."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0
