"""Importance sampling from a mixture: ordinary episodes, and episodes whose normal numbers are shifted to a centre.

Each way of failing needs a centre. They are sought by several routes, since each alone can miss one: the given
failures, those of the splitting pilot, those of exaggerated disturbances, those of one extreme number alone, the mirror
images of them all, and the same ways of failing at other steps.
"""

from dataclasses import dataclass

import numpy as np

from saferl.core.arrays import Bools, Floats
from saferl.rollout.script import Scripts
from saferl.search.refinement import Refinement
from saferl.smc.rare_sampler import Estimate, Sampler, effective_count

_CENTRES_A_ROUTE = 8
_ROUNDS = 4
_TRIES = 12
_MOST_GENERATIONS = 100
_WIDEST = 6.0
_EXTREME = 8.0
# A refined failure only just fails, and at another step it may need a little more.
_SLACK = 1.1
# A centre serves the failures within so many deviations of it.
_SERVED = 3.0
# A way of failing whose squared size exceeds the smallest by this is about ten thousand times rarer.
_NEGLIGIBLE = 18.0
_MOST_CENTRES = 200
# A centre is fitted to at least so many failures, however unequal their weights.
_FEWEST_FITTED = 10
# Shared equally between the centres, so that one whose mass was underestimated is still sampled.
_EVEN_SHARE = 0.25
_FEWEST_EFFECTIVE = 100
_LARGEST_SHARE = 0.05
_PILOT_DEFENSIVE = 0.1


@dataclass(frozen=True, eq=False)
class Mixture:
    #: One row a component. The first is zero: it gives ordinary episodes.
    centres: Floats
    shares: Floats

    def weigh(self, normals: Floats) -> tuple[Floats, Floats]:
        """The ordinary density over the mixture's and, for each component, the chance that it made the episode.

        Numbers after a failure are zero, and have no part. That is sound because the failure is a stopping time.
        """
        from scipy.special import logsumexp

        with np.errstate(divide="ignore"):
            ratios = normals @ self.centres.T - (normals != 0) @ (self.centres.T**2 / 2) + np.log(self.shares)
        total = logsumexp(ratios, axis=1) if len(ratios) else np.empty(0)
        return np.exp(-total), np.exp(ratios - total[:, None])

    @classmethod
    def defended(cls, centres: Floats, masses: Floats, defensive: float) -> "Mixture":
        shares = (1 - _EVEN_SHARE) * masses / (masses.sum() or 1.0) + _EVEN_SHARE / max(len(masses), 1)
        shares = np.append(defensive, (1 - defensive) * shares / (shares.sum() or 1.0))
        return cls(np.vstack([np.zeros(centres.shape[1]), centres]), shares / shares.sum())


@dataclass(frozen=True, eq=False)
class _Failures:
    """The failures among some episodes of a mixture."""

    normals: Floats
    weights: Floats
    origins: Floats
    #: For all the episodes: which were ordinary, and which failed.
    ordinary: Bools
    failed: Bools


def fit_mixture(sampler: Sampler, given: Floats, typical: Floats, budget: int, defensive: float) -> Mixture:
    """`given` and `typical` are failures. Centres start at refined failures and typical means, and are then fitted."""
    end, each = sampler.episodes + budget, min(budget // (2 * _ROUNDS + 2), 8 * sampler.problem.batch)
    wide = sampler.sample(each).normals * _WIDEST ** sampler.generator.random((each, 1))
    alone = failing(sampler, _single_extremes(sampler, each // 4))
    found = np.vstack([_unlike(rows) for rows in (given, typical, failing(sampler, wide), alone)])
    # A mirror image may be a little harder to reach than the original.
    mirrored = failing(sampler, np.vstack([-found, -1.5 * found]))
    spare = end - sampler.episodes - _ROUNDS * each - each // 2
    centres = _refined(sampler, np.vstack([found, _unlike(mirrored)]), spare)
    centres = np.vstack([centres, _at_other_steps(sampler, centres, each // 2), _cluster_means(typical)])
    masses = np.ones(len(centres))
    for _ in range(_ROUNDS if len(centres) else 0):
        failures = _draw(sampler, Mixture.defended(centres, np.ones(len(centres)), _PILOT_DEFENSIVE), each)
        centres, masses = _refitted(centres, failures)
        # A failure that carries much of the weight lies where no centre is near.
        strays = np.flatnonzero(failures.weights > _LARGEST_SHARE * failures.weights.sum())
        centres, masses = np.vstack([centres, failures.normals[strays]]), np.pad(masses, (0, len(strays)))
    if len(typical) and len(centres):
        # Two estimates of each centre's mass, which err in different ways.
        origins = Mixture.defended(centres, np.ones(len(centres)), _PILOT_DEFENSIVE).weigh(typical)[1]
        masses = masses / (masses.sum() or 1.0) + origins[:, 1:].mean(axis=0)
    return Mixture.defended(centres, masses, defensive)


def importance(sampler: Sampler, mixture: Mixture, typical: Floats, count: int, kappa: float) -> Estimate:
    """From fresh episodes, of which the mixture knows nothing. `typical` failures, if any, check the variance."""
    from scipy.special import ndtri

    parts, hits, trials = [], 0, 0
    for first in range(0, count, sampler.problem.batch):
        failures = _draw(sampler, mixture, min(sampler.problem.batch, count - first))
        parts.append(failures.weights)
        hits, trials = hits + int(failures.failed[failures.ordinary].sum()), trials + int(failures.ordinary.sum())
    weights = np.concatenate(parts)
    mean = float(weights.sum() / count)
    # As shares of their sum: the squares of the weights themselves may underflow.
    shares = weights / (weights.sum() or 1.0)
    effective, largest, interval = effective_count(shares), float(shares.max(initial=0.0)), None
    if mean and len(typical):
        # The mixture's own episodes understate the variance where it is thin. Typical failures go there too.
        effective = min(effective, count * mean / float(mixture.weigh(typical)[0].mean()))
    if effective >= _FEWEST_EFFECTIVE and largest <= _LARGEST_SHARE:
        # The normal interval, widened by what one more episode of the largest weight would change.
        error = -ndtri(kappa / 2) * np.sqrt(max(1 / effective - 1 / count, 0.0)) + largest
        # This much probability can hide from the ordinary episodes. It is allowed for unless it swamps the estimate.
        unseen = -np.log(kappa / 2) / max(trials, 1)
        interval = mean * np.exp(-error), mean * np.exp(error) + unseen * (unseen <= mean)
    diagnostics = {"failures": len(weights), "effective_failures": effective, "largest_weight_share": largest}
    return Estimate(mean, interval, (hits, trials), diagnostics | {"centres": len(mixture.centres) - 1})


def _draw(sampler: Sampler, mixture: Mixture, count: int) -> _Failures:
    scripts = sampler.sample(count)
    components = sampler.generator.choice(len(mixture.shares), count, p=mixture.shares)
    scripts.normals[:] += mixture.centres[components]
    closest, steps = sampler.run(scripts)
    failed = np.isneginf(closest)
    normals = scripts.normals[failed] * sampler.problem.used(steps[failed])
    return _Failures(normals, *mixture.weigh(normals), components == 0, failed)


def _scripts(sampler: Sampler, normals: Floats) -> Scripts:
    return Scripts(normals, sampler.sample(len(normals)).seeds)


def failing(sampler: Sampler, normals: Floats) -> Floats:
    """The rows that fail, with zero for the numbers after the failure."""
    closest, steps = sampler.run(_scripts(sampler, normals))
    return np.asarray((normals * sampler.problem.used(steps))[np.isneginf(closest)])


def _single_extremes(sampler: Sampler, most: int) -> Floats:
    """One extreme number each, the earliest first. No distance announces a fault that is rare and sudden."""
    rows = np.arange(min(2 * sampler.problem.size, most))
    normals = np.zeros((len(rows), sampler.problem.size))
    normals[rows, rows // 2] = _EXTREME * (-1) ** rows
    return normals


def _at_other_steps(sampler: Sampler, centres: Floats, most: int) -> Floats:
    """What can happen at one step mostly can at the others too, and each is a way of failing of its own."""
    problem, layout = sampler.problem, sampler.problem.layout
    if not len(centres) or not layout.step_size:
        return centres[:0]
    sizes = np.square(centres).sum(axis=1)
    origins, delays = np.divmod(np.arange(min(len(centres) * problem.horizon, most)), problem.horizon)
    moved = centres[np.argsort(sizes)[origins]]
    steps = (np.arange(problem.horizon) - delays[:, None]) % problem.horizon
    by_step = np.take_along_axis(layout.by_step(moved), steps[:, :, None], axis=1)
    moved[:, layout.start_size :] = by_step.reshape(len(moved), -1)
    moved, kept = failing(sampler, _SLACK * moved) / _SLACK, centres
    for row in moved[np.square(moved).sum(axis=1) < sizes.min() + _NEGLIGIBLE]:
        if len(kept) < _MOST_CENTRES and np.linalg.norm(kept - row, axis=1).min() > _SERVED:
            kept = np.vstack([kept, row])
    return kept[len(centres) :]


def _refined(sampler: Sampler, normals: Floats, budget: int) -> Floats:
    """Numbers that have no part in a failure would only add to the variance of the weights."""
    if not len(normals):
        return normals
    refinement = Refinement(sampler.problem, sampler.generator, sampler.play(_scripts(sampler, normals)), smallest=True)
    rows = np.arange(len(refinement.merit))
    for _ in range(min(_MOST_GENERATIONS, budget // (_TRIES * len(rows))) if len(rows) else 0):
        refinement.improve(sampler.play, rows, _TRIES)
    return refinement.scripts.normals if len(rows) else normals


def _unlike(normals: Floats) -> Floats:
    """A few small ones that point in different directions: each next one is small, and far from those before it."""
    sizes = np.linalg.norm(normals, axis=1) + 1e-9
    directions, apart, chosen = normals / sizes[:, None], np.full(len(normals), 2.0), []
    for _ in range(min(_CENTRES_A_ROUTE, len(normals))):
        chosen.append(int((apart / sizes).argmax()))
        apart = np.minimum(apart, 1 - directions @ directions[chosen[-1]])
    return normals[chosen]


def _cluster_means(normals: Floats) -> Floats:
    """By k-means. Where failures lie in a thin or curved set, most of them are far from its likeliest point."""
    means = _unlike(normals)
    for _ in range(_ROUNDS if len(normals) else 0):
        nearest = (np.square(means).sum(axis=1) / 2 - normals @ means.T).argmin(axis=1)
        means = np.array([normals[nearest == cluster].mean(axis=0) for cluster in np.unique(nearest)])
    return means


def _refitted(centres: Floats, failures: _Failures) -> tuple[Floats, Floats]:
    """Each centre moves towards the mean of its own failures, so that a light mode keeps its centre."""
    if len(failures.weights) < _FEWEST_FITTED:
        return centres, np.ones(len(centres))
    weights = failures.weights[:, None] * failures.origins[:, 1:] * (failures.origins[:, 1:] > 0.01)
    masses = weights.sum(axis=0)
    capped = np.minimum(weights, np.sort(weights, axis=0)[-_FEWEST_FITTED])
    moved = centres.copy()
    for index in np.flatnonzero(capped.any(axis=0)):
        own = capped[:, index] / capped[:, index].sum()
        step = own @ failures.normals - centres[index]
        # James and Stein's shrinkage: only as much of the step as sampling noise does not explain.
        moved[index] += step * max(0.0, 1 - len(step) / effective_count(own) / (step @ step))
    # Centres within a deviation of each other are one, in the place of the heaviest.
    order = np.argsort(-masses)
    near = np.linalg.norm(moved[:, None] - moved[order], axis=2) < 1
    kept, groups = np.unique(order[near.argmax(axis=1)], return_inverse=True)
    return moved[kept], np.bincount(groups, masses).astype(np.float64)
