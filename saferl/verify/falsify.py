"""Looks for counterexamples by simulation, and keeps those that the real environment confirms."""

import time
from collections.abc import Sequence

import numpy as np

from saferl.core.arrays import Floats, Ints
from saferl.core.box import Box
from saferl.core.counterexample import Counterexample
from saferl.core.random import episode_keys
from saferl.rollout.batch import run_batch
from saferl.rollout.loop import Loop
from saferl.rollout.replay import confirm
from saferl.search.cross_entropy import cross_entropy
from saferl.spec.formula import Formula

# Episodes a round: in all, and at least for each region.
_EPISODES = 4096
_MIN_POPULATION = 128
_ROUNDS = 10
_REPLAYS_A_REGION = 3
_BATCH_STEPS = 1 << 21


class Falsifier:
    def __init__(self, loop: Loop, formula: Formula, regions: Sequence[Box], horizon: int | None, seed: int) -> None:
        self._loop = loop
        self._formula = formula
        self._regions = regions
        self._horizon = horizon
        self._seed = seed
        #: At most one for each region, by its index.
        self.found: dict[int, Counterexample] = {}
        self.episodes = 0

    def search(self, deadline: float, episodes: int = _EPISODES, rounds: int = _ROUNDS) -> None:
        """Minimise robustness in every region, at most until `time.monotonic()` passes `deadline`."""
        dimensions = len(self._regions[0].low)
        population = max(_MIN_POPULATION, episodes // len(self._regions))
        optimiser = cross_entropy(len(self._regions), dimensions, population, np.random.default_rng(self._seed))
        fractions = next(optimiser)
        for _ in range(rounds):
            scores = np.zeros(fractions.shape[:2])
            left = np.array([index for index in range(len(self._regions)) if index not in self.found], np.int64)
            if not len(left) or time.monotonic() > deadline:
                return
            points = np.concatenate([self._regions[index].at(fractions[index]) for index in left])
            scores[left] = self.try_points(np.repeat(left, population), points).reshape(len(left), -1)
            fractions = optimiser.send(scores)

    def try_points(self, regions: Ints, points: Floats) -> Floats:
        """Simulate from each point, which must lie in its region. Returns the robustness of each episode."""
        robustness = np.empty(len(points))
        size = max(1, _BATCH_STEPS // (self._horizon or self._loop.env.max_steps or 1000))
        for first in range(0, len(points), size):
            part = slice(first, first + size)
            robustness[part] = self._try_batch(regions[part], points[part])
        return robustness

    def _try_batch(self, regions: Ints, points: Floats) -> Floats:
        episodes = np.arange(self.episodes, self.episodes + len(points))
        self.episodes += len(points)
        keys = episode_keys(self._seed, "falsify", episodes)
        signals = sorted(self._formula.signals)
        traces = run_batch(self._loop, keys, episodes, signals, starts=points, horizon=self._horizon)
        violated, robustness = self._formula.evaluate(traces).violated, self._formula.robustness(traces)
        for region in np.unique(regions[violated]).tolist():
            candidates = np.flatnonzero(violated & (regions == region))
            for index in candidates[np.argsort(robustness[candidates])][:_REPLAYS_A_REGION]:
                if region not in self.found and self._regions[region].contains(points[index]):
                    found = confirm(self._loop, self._formula, int(keys[index]), points[index], self._horizon)
                    self.found |= {region: found} if found else {}
        return robustness
