"""Cross-entropy search for failures from many starts, each then refined towards its likeliest form."""

from collections.abc import Iterator

import numpy as np

from saferl.core.arrays import Floats
from saferl.rollout.script import Scripts
from saferl.search.problem import Episodes
from saferl.search.refinement import Refinement, smooth_noise
from saferl.stress.near_misses import NearMisses
from saferl.stress.search import Search
from saferl.stress.settings import CemSettings

# A round finds failures, refines them all a little, and halves them again and again. Later rounds are larger.
_FIRST_ROUND = 5000
_LARGEST_ROUND = 40_000
# Before the first failure, and after it.
_EXPLORING_SHARES = (0.3, 0.8)
_GENERATIONS = 5
_TRIES = 12
_EPISODES_A_FAILURE = 300
_MOST_FAILURES = 32
_WIDEST = 4.0


def cem(search: Search, settings: CemSettings) -> None:
    budget = _FIRST_ROUND
    near = NearMisses(search.sample(0), search.problem.batch)
    while search.left:
        budget = search.left if search.left < 2.5 * budget else budget
        end = search.left - budget
        batches = _explore(search, settings, near, int(budget * _EXPLORING_SHARES[bool(search.found)]))
        failures = _likeliest(
            search, batches, min(budget // _EPISODES_A_FAILURE, _MOST_FAILURES, search.problem.batch // _TRIES)
        )
        if len(failures) and search.left > end:
            _refine(search, failures, end)
        budget = min(2 * budget, _LARGEST_ROUND)


def _explore(search: Search, settings: CemSettings, near: NearMisses, budget: int) -> Iterator[Episodes]:
    """Several searches side by side. Once there is a failure to beat, most episodes go to the near misses."""
    end = max(search.left - max(budget, 1), 0)
    budget = budget // 8 if search.found else budget
    searches = max(1, min(budget // _GENERATIONS, search.problem.batch) // settings.population)
    scripts, stop = _scattered(search, searches * settings.population), search.left - budget
    while search.left > end:
        if search.left > stop or not len(near):
            episodes = search.run(scripts)
            scripts = _next_generation(search, episodes, settings)
        else:
            episodes = search.run(_varied(search, near.pick(search.generator, 4 * settings.population)))
        near.add(episodes, search.found[0].log_likelihood if search.found else -np.inf)
        yield episodes


def _likeliest(search: Search, batches: Iterator[Episodes], count: int) -> Scripts:
    """Of the failures among them, taking turns between the steps at which they fail."""
    scripts, likelihoods, steps = search.sample(0), np.empty(0), np.empty(0, np.int64)
    for episodes in batches:
        likelihoods = np.append(likelihoods, episodes.log_likelihood[episodes.failed])
        steps = np.append(steps, episodes.steps[episodes.failed])
        order = np.lexsort((-likelihoods, steps))
        turns = np.arange(len(order)) - np.searchsorted(steps[order], steps[order])
        rows = order[np.lexsort((-likelihoods[order], turns))][: max(count, 1)]
        scripts = Scripts.concatenate([scripts, episodes.scripts[episodes.failed]])[rows]
        likelihoods, steps = likelihoods[rows], steps[rows]
    return scripts


def _scattered(search: Search, count: int) -> Scripts:
    """Disturbances of every strength and duration: a steady one often does what rough noise cannot."""
    scripts = search.problem.sample(search.generator, count)
    scripts.normals[:] = _noise(search, count) * _WIDEST ** search.generator.uniform(-0.8, 1, (count, 1))
    return scripts


def _varied(search: Search, scripts: Scripts) -> Scripts:
    """Noise on every step or, for half of them, one kick: that may switch a controller at just one step."""
    generator, normals, count = search.generator, scripts.normals, len(scripts)
    sizes = np.linalg.norm(normals, axis=1)
    kicked = generator.random(count) < 0.5
    reach = sizes / np.sqrt(normals.shape[1]) * np.exp(generator.uniform(-3, 0, count) - kicked)
    normals += reach[:, None] * _noise(search, count)
    kicks = kicked * sizes * generator.uniform(-1, 1, count)
    normals[np.arange(count), generator.integers(normals.shape[1], size=count)] += kicks
    return scripts


def _noise(search: Search, count: int) -> Floats:
    problem, generator = search.problem, search.generator
    memory = np.exp(generator.uniform(-1, np.log(problem.horizon) + 1, count))
    steps = smooth_noise(generator, (count, problem.horizon, problem.layout.step_size), memory)
    return np.hstack([generator.standard_normal((count, problem.layout.start_size)), steps.reshape(count, -1)])


def _next_generation(search: Search, episodes: Episodes, settings: CemSettings) -> Scripts:
    """Each search fits a normal distribution to its elite. One whose elite has failed, or is flat, starts afresh."""
    scripts, size = _scattered(search, len(episodes)), settings.population
    for first in range(0, len(episodes), size):
        rows = np.arange(first, min(first + size, len(episodes)))
        closest = episodes.closest[rows]
        elite = rows[np.argsort(closest, kind="stable")[: max(2, int(settings.elite * size))]]
        if episodes.failed[elite].any() or closest.min() == closest.max():
            continue
        points = episodes.scripts.normals[elite]
        mean = points.mean(axis=0)
        # The elite's own covariance, of low rank, and noise that keeps the search from settling.
        along = search.generator.standard_normal((len(rows), len(elite))) @ (points - mean) / np.sqrt(len(elite))
        scripts.normals[rows] = mean + 1.3 * along + 0.5 * _noise(search, len(rows))
        scripts.seeds[rows] = episodes.scripts.seeds[search.generator.choice(elite, len(rows))]
    return scripts


def _refine(search: Search, failures: Scripts, end: int) -> None:
    """Successive halving, with an equal share of the episodes for each stage."""
    refinement = Refinement(search.problem, search.generator, search.run(failures))
    rows = np.arange(len(refinement.merit))
    for stages in range(len(rows).bit_length(), 0, -1):
        stop = search.left - (search.left - end) // stages
        while search.left > max(stop, 0):
            refinement.improve(search.run, rows, max(_TRIES, 2 * _TRIES // len(rows)))
        rows = rows[np.argsort(-refinement.merit[rows], kind="stable")[: max(1, len(rows) // 2)]]
