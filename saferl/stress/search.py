"""What a solver works through: it runs episodes within a budget, and keeps the best failures among them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from saferl.core.arrays import Floats, Ints, Keys
from saferl.core.errors import require
from saferl.rollout.script import Reaction, Scripts
from saferl.search.problem import Episodes, StressProblem, generator_for
from saferl.stress.reward import Reward
from saferl.stress.settings import StressSettings

# More are held than are asked for: a better failure can displace several, and some may not replay.
_RESERVE = 4
_CANDIDATES = 256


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
        room = self._settings.top_k * _RESERVE
        ranks = episodes.log_likelihood * self.problem.ranked
        worst = self.found[-1].log_likelihood if len(self.found) == room else -np.inf
        rows = np.flatnonzero(episodes.failed & (ranks > worst))
        if not len(rows):
            return
        rows = rows[np.argsort(-ranks[rows], kind="stable")[: max(room, _CANDIDATES)]]
        normals, seeds = self._causes(episodes.scripts[rows], episodes.steps[rows])
        scores = self.reward.of(episodes).sum(axis=1)
        self.found += [
            Found(episodes.scripts[[rows[at]]], ranks[rows[at]], scores[rows[at]], normals[at].copy(), seeds[at].copy())
            for at in self._distinct(normals, seeds, room)
        ]
        self.found.sort(key=lambda one: -one.log_likelihood)
        normals, seeds = np.array([one.normals for one in self.found]), np.array([one.seeds for one in self.found])
        self.found = [self.found[at] for at in self._distinct(normals, seeds, room)]

    def _causes(self, scripts: Scripts, steps: Ints) -> tuple[Floats, Keys]:
        problem, positions = self.problem, np.arange(self.problem.horizon + 1)
        normals = np.pad(scripts.normals, ((0, 0), (0, problem.size - scripts.normals.shape[1])))
        seeds = np.pad(scripts.seeds, ((0, 0), (0, problem.horizon - scripts.horizon)))
        matter = np.where(positions, problem.seeded_steps, problem.seeded_start) & (positions <= steps[:, None])
        return normals * problem.used(steps), seeds * matter

    def _distinct(self, normals: Floats, seeds: Keys, room: int) -> list[int]:
        """The first rows that are unlike every earlier one of them."""
        squares, kept, is_open = np.sum(normals**2, axis=1), list[int](), np.ones(len(normals), bool)
        while is_open.any() and len(kept) < room:
            kept.append(first := int(is_open.argmax()))
            gaps = squares + squares[first] - 2 * normals @ normals[first]
            far = gaps > max(self._settings.distinct**2, 1e-12) * np.maximum(squares, squares[first])
            is_open &= far | (seeds != seeds[first]).any(axis=1)
        return kept
