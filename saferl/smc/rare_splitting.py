"""Multilevel splitting over whole scripts, so that no simulator has to be cloned.

The chance of failing is the product of the chances of getting from each level of distance to the next. At each level,
survivors are resampled and grow into Markov chains that leave the distribution of ordinary episodes, given that level,
unchanged. All states of the chains are used. With levels and moves fixed beforehand the product is unbiased.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtrit

from saferl.core.arrays import Floats, Ints
from saferl.core.binomial import clopper_pearson
from saferl.rollout.script import Scripts
from saferl.smc.betting import Bets
from saferl.smc.rare_sampler import Estimate, Sampler, effective_count
from saferl.smc.tally import UNIT, Interval, Tally

_SURVIVING = 0.2
_CHAIN = 10
_ACCEPTANCE = 0.35
_PILOT_LEVELS = 24
_FEWEST_REPLICATES = 20
# Episodes with an extreme number are this many times as likely as the estimate.
_EXTREME_ODDS = 20


@dataclass(frozen=True, eq=False)
class Pilot:
    #: Each distance short of failure, with the size of the moves that suit it.
    levels: list[tuple[float, float]]
    #: Empty if it did not get that far.
    failures: Scripts
    #: The share of its ordinary episodes that failed.
    share: float
    #: A rough estimate of the probability.
    guess: float


def find_levels(sampler: Sampler, budget: int) -> Pilot:
    """Splits adaptively, which is biased, and so serves only to choose the levels."""
    end, chains = sampler.episodes + budget, max(5, budget // (_PILOT_LEVELS * _CHAIN))
    scripts = sampler.sample(chains * _CHAIN)
    closest = sampler.run(scripts)[0]
    share, reach, levels = float(np.isneginf(closest).mean()), 0.7, list[tuple[float, float]]()
    guess = 1.0
    while sampler.episodes + len(scripts) <= end:
        # Ties must not hold a level where it is.
        level = min(
            np.quantile(closest, _SURVIVING, method="lower"), closest[closest < closest.max()].max(initial=-np.inf)
        )
        if level == -np.inf:
            break
        levels.append((float(level), reach))
        guess *= float(np.mean(closest <= level))
        parents = sampler.generator.choice(np.flatnonzero(closest <= level), chains)
        scripts, closest, accepted = _grow(sampler, scripts[parents], closest[parents], level, reach)
        reach = float(np.clip(reach * np.exp(1.5 * (accepted - _ACCEPTANCE)), 0.02, 1.0))
    return Pilot(levels, scripts[np.isneginf(closest)], share, guess * float(np.isneginf(closest).mean()))


def typical_failures(sampler: Sampler, first: Pilot, budget: int) -> Floats:
    """Normal numbers, distributed about as those of failures are. One pilot can lose a mode, so several are pooled."""
    pilots, cost = [first], sampler.episodes
    while len(first.failures) and sampler.episodes + cost <= budget:
        pilots.append(find_levels(sampler, budget))
    return np.vstack([pilot.failures.normals for pilot in pilots])


def split(sampler: Sampler, pilot: Pilot, budget: int, kappa: float) -> Estimate:
    """Independent replicates, each of which is one unbiased estimate."""
    # The sound lower limit narrows only with their number, and the chains need episodes too.
    replicates = max(_FEWEST_REPLICATES, math.isqrt(budget) // 20)
    chains = max(1, budget // (replicates * (_CHAIN + (_CHAIN - 1) * len(pilot.levels))))
    groups = np.array_split(np.arange(replicates), min(replicates, 1 + replicates * chains // sampler.problem.batch))
    parts = [_replicates(sampler, pilot, len(group), chains) for group in groups]
    values, failures = np.concatenate([values for values, _ in parts]), sum(failures for _, failures in parts)
    mean, effective, upper = float(values.mean()), effective_count(values), None
    if effective >= replicates / 2 and values.all() and np.ptp(values) > 0:
        # On a logarithmic scale, since a product is skewed.
        error = stdtrit(replicates - 1, 1 - kappa / 2) * values.std(ddof=1) / mean / np.sqrt(replicates)
        # That alone covers too seldom. It is widened by what one more replicate as large as the largest would add.
        error += (values.max() / mean - 1) / replicates
        upper = mean * math.exp(error)
    diagnostics = {"levels": len(pilot.levels) + 1, "replicates": replicates, "effective_replicates": effective}
    diagnostics["extinct_replicates"] = int(np.sum(values == 0))
    sound = Interval(
        Bets.at_any_scale(replicates).lower_limit(Tally(UNIT).plus(values), kappa / 2),
        float(clopper_pearson(failures, replicates * chains * _CHAIN, kappa)[1]),
    )
    return Estimate(mean, sound, upper, diagnostics)


def with_sudden_check(sampler: Sampler, estimate: Estimate, count: int) -> Estimate:
    """Drops the asymptotic limit if failures with one extreme number exceed it: levels miss a sudden fault."""
    chance, size, generator = _EXTREME_ODDS * estimate.value, sampler.problem.size, sampler.generator
    # Beyond a small chance, episodes with two extreme numbers would be counted twice.
    if not count or not estimate.asymptotic or chance > 0.1:
        return estimate
    hits = 0
    for first in range(0, count, sampler.problem.batch):
        scripts = sampler.sample(rows := min(sampler.problem.batch, count - first))
        extremes = ndtri((1 - generator.random(rows)) * chance / (2 * size)) * generator.choice([-1, 1], rows)
        scripts.normals[np.arange(rows), generator.integers(size, size=rows)] = extremes
        hits += int(np.isneginf(sampler.run(scripts)[0]).sum())
    sudden = chance * float(clopper_pearson(hits, count)[0])
    upper = estimate.asymptotic if sudden <= estimate.asymptotic else None
    return replace(estimate, asymptotic=upper, diagnostics={**estimate.diagnostics, "sudden_lower": sudden})


def _replicates(sampler: Sampler, pilot: Pilot, count: int, chains: int) -> tuple[Floats, int]:
    """Several side by side. Returns their estimates, and the failures among their first, ordinary episodes."""
    scripts = sampler.sample(count * chains * _CHAIN)
    closest = sampler.run(scripts)[0]
    owners = np.tile(np.repeat(np.arange(count), chains), _CHAIN)
    values, failures = np.ones(count), int(np.isneginf(closest).sum())
    for level, reach in pilot.levels:
        survivors = [np.flatnonzero((owners == owner) & (closest <= level)) for owner in range(count)]
        values *= [len(rows) / (chains * _CHAIN) for rows in survivors]
        if not values.any():
            return values, failures
        parents = np.concatenate([_resampled(sampler.generator, rows, chains) for rows in survivors if len(rows)])
        scripts, closest, _ = _grow(sampler, scripts[parents], closest[parents], level, reach)
        owners = np.tile(owners[parents], _CHAIN)
    return values * np.bincount(owners, np.isneginf(closest), count) / (chains * _CHAIN), failures


def _resampled(generator: np.random.Generator, rows: Ints, count: int) -> Ints:
    """Each as often as any other on average, and with as few repeats as can be."""
    return np.resize(generator.permutation(rows), count)


def _grow(
    sampler: Sampler, scripts: Scripts, closest: Floats, level: float, reach: float
) -> tuple[Scripts, Floats, float]:
    """A chain from each script. Returns all their states, one link after another, and the share of moves accepted."""
    links, distances, accepted = [scripts], [closest], 0.0
    for _ in range(_CHAIN - 1):
        moved = _moved(sampler, links[-1], reach)
        reached = sampler.run(moved)[0]
        refused = reached > level
        moved[refused], reached[refused] = links[-1][refused], distances[-1][refused]
        links.append(moved)
        distances.append(reached)
        accepted += 1 - refused.mean()
    return Scripts.concatenate(links), np.concatenate(distances), accepted / (_CHAIN - 1)


def _moved(sampler: Sampler, scripts: Scripts, reach: float) -> Scripts:
    """Both moves are reversible under the ordinary distribution: Crank-Nicolson's, and drawing some seeds anew."""
    generator, fresh, count = sampler.generator, sampler.sample(len(scripts)), len(scripts)
    sizes = np.minimum(reach * np.exp(generator.uniform(-0.5, 0.5, (count, 1))), 1.0)
    redrawn = generator.random(scripts.seeds.shape) < sizes**2
    if not sampler.problem.size:
        first, last = int(not sampler.problem.seeded_start), scripts.horizon * sampler.problem.seeded_steps
        redrawn[np.arange(count), generator.integers(min(first, last), last + 1, size=count)] = True
    normals = np.sqrt(1 - sizes**2) * scripts.normals + sizes * fresh.normals
    return Scripts(normals, np.where(redrawn, fresh.seeds, scripts.seeds))
