"""What a solver works through: it runs episodes within a budget, and keeps the best failures among them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from saferl.core.arrays import Floats, Keys
from saferl.core.errors import require
from saferl.rollout.script import Reaction, Scripts
from saferl.search.problem import Episodes, StressProblem, generator_for
from saferl.stress.reward import Reward
from saferl.stress.settings import StressSettings

# Beyond `top_k`, in case some do not replay.
_RESERVE = 3
_CANDIDATES_A_PLACE = 4


@dataclass(frozen=True, eq=False)
class Found:
    script: Scripts
    log_likelihood: float
    score: float
    #: The numbers and seeds that led to the failure, with zero for the rest.
    normals: Floats
    seeds: Keys


class Search:
    def __init__(
        self,
        problem: StressProblem,
        settings: StressSettings,
        seed: int,
        advance: Callable[[float], None] | None = None,
    ) -> None:
        self.problem, self.generator = problem, generator_for(seed, "stress")
        self.reward = Reward(problem, settings.reward)
        self._settings, self._advance = settings, advance
        #: How many episodes the solver has run, and how many of them failed.
        self.episodes = self.failures = 0
        #: The likeliest first. Without likelihoods, in the order of finding.
        self.found: list[Found] = []
        #: Each improvement of the best log-likelihood, with the number of the episode that made it.
        self.records: list[tuple[int, float]] = []
        self.closest = np.inf

    @property
    def left(self) -> int:
        """The episodes that remain of the budget."""
        return self._settings.episodes - self.episodes

    def sample(self, count: int) -> Scripts:
        """Ordinary episodes, for the solver to change: `count` of them, or fewer if budget or memory require."""
        return self.problem.sample(self.generator, min(count, self.left, self.problem.batch))

    def run(self, scripts: Scripts, react: Reaction | None = None) -> Episodes:
        """Scripts beyond the budget are left out."""
        require(self.left > 0 and len(scripts) > 0, "The solver ran no script, or went on when search.left was 0.")
        episodes = self.problem.run(scripts[: self.left], react)
        best = np.maximum.accumulate(np.where(episodes.failed, episodes.log_likelihood, -np.inf))
        known = self.records[-1][1] if self.records else -np.inf
        improved = np.flatnonzero(best > np.maximum(np.append(known, best[:-1]), known))
        self.records += [(self.episodes + row + 1, float(best[row])) for row in improved.tolist()]
        self.episodes += len(episodes)
        self.failures += int(episodes.failed.sum())
        self.keep(episodes)
        if self._advance:
            self._advance(len(episodes))
        return episodes

    def keep(self, episodes: Episodes) -> None:
        """Offers the failures among episodes that do not count towards the budget."""
        self.closest = min(self.closest, episodes.closest.min())
        room = self._settings.top_k + _RESERVE
        ranks = episodes.log_likelihood * self.problem.ranked
        worst = self.found[-1].log_likelihood if len(self.found) == room else -np.inf
        rows = np.flatnonzero(episodes.failed & (ranks > worst))
        if not len(rows):
            return
        rows = rows[np.argsort(-ranks[rows], kind="stable")[: room * _CANDIDATES_A_PLACE]]
        scores = self.reward.of(episodes).sum(axis=1)
        fresh = [self._found(episodes, row, ranks[row], scores[row]) for row in rows.tolist()]
        self.found = self._distinct(sorted([*self.found, *fresh], key=lambda one: -one.log_likelihood), room)

    def _found(self, episodes: Episodes, row: int, log_likelihood: float, score: float) -> Found:
        problem, script, steps = self.problem, episodes.scripts[[row]], int(episodes.steps[row])
        normals, seeds = np.zeros(problem.size), np.zeros(problem.horizon + 1, np.uint64)
        used = problem.cut(script, steps)
        normals[: used.normals.shape[1]] = used.normals[0]
        seeds[0] = used.seeds[0, 0] * problem.seeded_start
        seeds[1 : steps + 1] = used.seeds[0, 1:] * problem.seeded_steps
        return Found(script, float(log_likelihood), float(score), normals, seeds)

    def _distinct(self, ranked: list[Found], room: int) -> list[Found]:
        normals, seeds = np.array([one.normals for one in ranked]), np.array([one.seeds for one in ranked])
        sizes = np.linalg.norm(normals, axis=1)
        kept, open_rows = list[Found](), np.arange(len(ranked))
        while len(open_rows) and len(kept) < room:
            first, rest = open_rows[0], open_rows[1:]
            kept.append(ranked[first])
            gaps = np.linalg.norm(normals[rest] - normals[first], axis=1)
            far = gaps > self._settings.distinct * np.maximum(sizes[rest], sizes[first])
            open_rows = rest[far | (seeds[rest] != seeds[first]).any(axis=1)]
        return kept
