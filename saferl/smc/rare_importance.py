"""Importance sampling from a mixture: ordinary episodes, and episodes whose normal numbers are shifted to a centre."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, ndtri

from saferl.core.arrays import Floats
from saferl.smc import classical
from saferl.smc.betting import Bets
from saferl.smc.rare_centres import SAME, cluster_means, log_ratios
from saferl.smc.rare_sampler import Estimate, Sampler, effective_count
from saferl.smc.tally import Interval, Tally

_ROUNDS = 4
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
        """The ordinary density over the mixture's and, for each component, the chance that it made the episode."""
        with np.errstate(divide="ignore"):
            ratios = log_ratios(normals, self.centres) + np.log(self.shares)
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


def fit_mixture(sampler: Sampler, centres: Floats, typical: Floats, budget: int, defensive: float) -> Mixture:
    """By cross-entropy steps, from these centres and the means of the `typical` failures."""
    centres, each = np.vstack([centres, cluster_means(typical)]), min(budget // _ROUNDS, 8 * sampler.problem.batch)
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
    tally, parts = Tally(Interval(0.0, 1 / mixture.shares[0])), []
    while size := min(sampler.problem.batch, count - tally.count):
        parts.append(_draw(sampler, mixture, size).weights)
        tally = tally.plus(np.pad(parts[-1], (0, size - len(parts[-1]))))
    weights = np.concatenate(parts)
    if len(mixture.centres) == 1:
        return Estimate(tally.mean, classical.clopper_pearson(tally, kappa), None, {"failures": len(weights)})
    # No weight exceeds the reciprocal of the ordinary episodes' share, so betting bounds their mean on both sides.
    sound = Interval(
        Bets.at_any_scale(count).lower_limit(tally, kappa / 2),
        -Bets.against(1.0).lower_limit(tally.mirrored(), kappa / 2),
    )
    # As shares of their sum: the squares of the weights themselves may underflow.
    shares = weights / (weights.sum() or 1.0)
    effective, largest, upper = effective_count(shares), float(shares.max(initial=0.0)), None
    if tally.mean and len(typical):
        # The mixture's own episodes understate the variance where it is thin. Typical failures go there too.
        effective = min(effective, tally.total / float(mixture.weigh(typical)[0].mean()))
    if effective >= _FEWEST_EFFECTIVE and largest <= _LARGEST_SHARE:
        # The normal limit, raised by what one more episode of the largest weight would change.
        upper = tally.mean * math.exp(-ndtri(kappa / 2) * math.sqrt(max(1 / effective - 1 / count, 0.0)) + largest)
    diagnostics = {"failures": len(weights), "effective_failures": effective, "largest_weight_share": largest}
    return Estimate(tally.mean, sound, upper, diagnostics | {"centres": len(mixture.centres) - 1})


def _draw(sampler: Sampler, mixture: Mixture, count: int) -> _Failures:
    scripts = sampler.sample(count)
    components = sampler.generator.choice(len(mixture.shares), count, p=mixture.shares)
    scripts.normals[:] += mixture.centres[components]
    closest, steps = sampler.run(scripts)
    failed = np.isneginf(closest)
    normals = scripts.normals[failed] * sampler.problem.used(steps[failed])
    return _Failures(normals, *mixture.weigh(normals))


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
        noise = len(step) / effective_count(own)
        moved[index] += step * (1 - noise / max(noise, step @ step))
    # Of centres that have met, the heaviest stays.
    order = np.argsort(-masses)
    near = np.linalg.norm(moved[:, None] - moved[order], axis=2) < SAME
    kept, groups = np.unique(order[near.argmax(axis=1)], return_inverse=True)
    return moved[kept], np.bincount(groups, masses).astype(np.float64)
