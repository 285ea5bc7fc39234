"""Importance sampling from a mixture: ordinary episodes, and episodes whose normal numbers are shifted to a centre.

Each way of failing needs a centre. They are sought by several routes, since each alone can miss one: the given
failures, those of the splitting pilot, those of exaggerated disturbances, and the mirror images of them all.
"""

from dataclasses import dataclass

import numpy as np

from saferl.core.arrays import Bools, Floats
from saferl.smc.rare_sampler import Estimate, Sampler, effective_count

_CENTRES_A_ROUTE = 12
_ROUNDS = 7
_WIDEST = 6.0
# A centre is fitted to at least so many failures, however unequal their weights.
_FEWEST_FITTED = 10
# Shared equally between the centres, so that one whose mass was underestimated is still sampled.
_EVEN_SHARE = 0.25
_FEWEST_EFFECTIVE = 100
_LARGEST_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class Mixture:
    #: One row a component. The first is zero: it gives ordinary episodes.
    centres: Floats
    shares: Floats

    @classmethod
    def defended(cls, centres: Floats, masses: Floats, defensive: float) -> "Mixture":
        shares = (1 - _EVEN_SHARE) * masses / (masses.sum() or 1.0) + _EVEN_SHARE / max(len(masses), 1)
        shares = np.append(defensive, (1 - defensive) * shares / (shares.sum() or 1.0))
        return cls(np.vstack([np.zeros(centres.shape[1]), centres]), shares / shares.sum())


@dataclass(frozen=True, eq=False)
class _Failures:
    """The failures among some episodes of a mixture. Numbers that came after a failure are zero, and have no weight."""

    normals: Floats
    #: The ordinary density over the mixture's.
    weights: Floats
    #: Shape (failures, components): the chance that each component made it.
    origins: Floats
    #: For all the episodes: which were ordinary, and which failed.
    ordinary: Bools
    failed: Bools


def fit_mixture(sampler: Sampler, known: list[Floats], budget: int, defensive: float) -> Mixture:
    """`known` holds the normal numbers of failures, by route. The centres are improved by cross-entropy steps."""
    each = min(budget // (_ROUNDS + 2), 8 * sampler.problem.batch)
    wide = sampler.sample(2 * each).normals * _WIDEST ** sampler.generator.random((2 * each, 1))
    found = np.vstack([_unlike(rows) for rows in (*known, _failing(sampler, wide))])
    centres = np.vstack([found, _unlike(_failing(sampler, -found))])
    masses = np.ones(len(centres))
    for _ in range(_ROUNDS if len(centres) else 0):
        failures = _draw(sampler, Mixture.defended(centres, np.ones(len(centres)), defensive), each)
        centres, masses = _refitted(centres, failures)
    return Mixture.defended(centres, masses, defensive)


def importance(sampler: Sampler, mixture: Mixture, count: int, kappa: float) -> Estimate:
    """From fresh episodes, of which the mixture knows nothing."""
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
    if effective >= _FEWEST_EFFECTIVE and largest <= _LARGEST_SHARE:
        # The normal interval, widened by what one more episode of the largest weight would change.
        error = -ndtri(kappa / 2) * np.sqrt(max(1 / effective - 1 / count, 0.0)) + largest
        interval = mean * np.exp(-error), mean * np.exp(error)
    diagnostics = {"failures": len(weights), "effective_failures": effective, "largest_weight_share": largest}
    return Estimate(mean, interval, (hits, trials), diagnostics | {"centres": len(mixture.centres) - 1})


def _draw(sampler: Sampler, mixture: Mixture, count: int) -> _Failures:
    """An episode's weight stops at its failure, which is sound because that step is a stopping time."""
    from scipy.special import logsumexp

    scripts = sampler.sample(count)
    components = sampler.generator.choice(len(mixture.shares), count, p=mixture.shares)
    scripts.normals[:] += mixture.centres[components]
    closest, steps = sampler.run(scripts)
    failed = np.isneginf(closest)
    used = sampler.problem.used(steps[failed])
    normals = scripts.normals[failed] * used
    with np.errstate(divide="ignore"):
        ratios = normals @ mixture.centres.T - used @ (mixture.centres.T**2 / 2) + np.log(mixture.shares)
    total = logsumexp(ratios, axis=1) if len(ratios) else np.empty(0)
    return _Failures(normals, np.exp(-total), np.exp(ratios - total[:, None]), components == 0, failed)


def _failing(sampler: Sampler, normals: Floats) -> Floats:
    scripts = sampler.sample(len(normals))
    scripts.normals[:] = normals
    closest, steps = sampler.run(scripts)
    return np.asarray((normals * sampler.problem.used(steps))[np.isneginf(closest)])


def _unlike(normals: Floats) -> Floats:
    """A few small ones that point in different directions: each next one is small, and far from those before it."""
    sizes = np.linalg.norm(normals, axis=1) + 1e-9
    directions, apart, chosen = normals / sizes[:, None], np.full(len(normals), 2.0), []
    for _ in range(min(_CENTRES_A_ROUTE, len(normals))):
        chosen.append(int((apart / sizes).argmax()))
        apart = np.minimum(apart, 1 - directions @ directions[chosen[-1]])
    return normals[chosen]


def _refitted(centres: Floats, failures: _Failures) -> tuple[Floats, Floats]:
    """Each centre moves to the mean of its own failures, so a light mode keeps its centre. Those that meet are merged."""
    if len(failures.weights) < _FEWEST_FITTED:
        return centres, np.ones(len(centres))
    weights = failures.weights[:, None] * failures.origins[:, 1:] * (failures.origins[:, 1:] > 0.01)
    masses = weights.sum(axis=0)
    capped = np.minimum(weights, np.sort(weights, axis=0)[-_FEWEST_FITTED])
    kept: list[tuple[Floats, float, float]] = []
    for index in np.argsort(-masses):
        own = capped[:, index] / (capped[:, index].sum() or 1.0)
        centre = own @ failures.normals if own.any() else centres[index]
        kept = _merged(kept, centre, max(effective_count(own), _FEWEST_FITTED), masses[index])
    return np.array([centre for centre, _, _ in kept]), np.array([mass for _, _, mass in kept])


def _merged(
    kept: list[tuple[Floats, float, float]], centre: Floats, count: float, mass: float
) -> list[tuple[Floats, float, float]]:
    """Entries are a centre, the failures behind it and its mass. Two are one if noise explains most of their gap."""
    for place, (other, behind, held) in enumerate(kept):
        noise = len(centre) * (1 / count + 1 / behind)
        if np.sum((centre - other) ** 2) < min(1 + 1.5 * noise, centre @ centre, other @ other):
            joined = (count * centre + behind * other) / (count + behind), count + behind, mass + held
            return [*kept[:place], joined, *kept[place + 1 :]]
    return [*kept, (centre, count, mass)]
