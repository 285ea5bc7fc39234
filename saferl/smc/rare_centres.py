"""Seeks the ways of failing, each as a centre: the smallest normal numbers that fail that way.

Each route alone can miss one, so there are several: the given failures, those of the splitting pilot, those of
exaggerated disturbances, those of one extreme number alone, the mirror images of them all, and the same ways of failing
at other steps.
"""

import numpy as np

from saferl.core.arrays import Bools, Floats
from saferl.rollout.script import Scripts
from saferl.search.refinement import Refinement
from saferl.smc.rare_sampler import Sampler

#: Centres within so many deviations of each other are one.
SAME = 1.0
_CENTRES_A_ROUTE = 8
_FURTHER_SEARCHES = 4
_CLUSTER_ROUNDS = 4
_TRIES = 12
_MOST_GENERATIONS = 100
_WIDEST = 6.0
_EXTREME = 8.0
_HALVINGS = 5
# A refined failure only just fails, and at another step it may need a little more.
_SLACK = 1.1
# A centre serves the failures within so many deviations of it.
_SERVED = 3.0
# A way of failing whose squared size exceeds the smallest by this is about ten thousand times rarer.
_NEGLIGIBLE = 18.0
_MOST_CENTRES = 200


def find_centres(sampler: Sampler, given: Floats, typical: Floats, budget: int) -> tuple[Floats, bool]:
    """`given` and `typical` are failures. Also tells whether the search ended with a round that found no more."""
    end, probes = sampler.episodes + budget, min(budget // 8, 8 * sampler.problem.batch)
    wide = sampler.sample(probes).normals * _WIDEST ** sampler.generator.random((probes, 1))
    alone = _single_extremes(sampler, probes // 4)
    routes = given, typical, failing(sampler, wide), alone
    found = np.vstack([rows[_unlike(rows)] for rows in routes])
    # A mirror image may be a little harder to reach than the original.
    mirrored = failing(sampler, np.vstack([-found, -1.5 * found]))
    centres = refined(sampler, np.vstack([found, mirrored[_unlike(mirrored)]]), (end - sampler.episodes) // 2)
    centres = _joined(_joined(centres, alone, SAME), _at_other_steps(sampler, centres, probes // 2))
    suspects = np.vstack([*routes, mirrored])
    for left in range(_FURTHER_SEARCHES if len(centres) else 0, 0, -1):
        suspects, share = suspects[~_served(suspects, centres)], (end - sampler.episodes) // left
        tried = _unlike(suspects)
        new = refined(sampler, suspects[tried], share * 3 // 4)
        new, suspects = new[_matter(new, centres) & ~_served(new, centres)], np.delete(suspects, tried, axis=0)
        if not len(new):
            return centres, True
        centres = _joined(np.vstack([centres, new]), _at_other_steps(sampler, new, share // 4))
    return centres, False


def log_ratios(normals: Floats, centres: Floats) -> Floats:
    """The density of each failure when shifted to each centre, over its ordinary density.

    Numbers after a failure are zero, and have no part. That is sound because the failure is a stopping time.
    """
    return np.asarray(normals @ centres.T - (normals != 0) @ (centres.T**2 / 2))


def failing(sampler: Sampler, normals: Floats) -> Floats:
    """The rows that fail, with zero for the numbers after the failure."""
    closest, steps = sampler.run(_scripts(sampler, normals))
    return np.asarray((normals * sampler.problem.used(steps))[np.isneginf(closest)])


def refined(sampler: Sampler, normals: Floats, budget: int) -> Floats:
    """Numbers that have no part in a failure would only add to the variance of the weights."""
    if not len(normals):
        return normals
    refinement = Refinement(sampler.problem, sampler.generator, sampler.play(_scripts(sampler, normals)), smallest=True)
    rows = np.arange(len(refinement.merit))
    for _ in range(min(_MOST_GENERATIONS, budget // (_TRIES * len(rows))) if len(rows) else 0):
        refinement.improve(sampler.play, rows, _TRIES)
    return refinement.scripts.normals if len(rows) else normals


def cluster_means(normals: Floats) -> Floats:
    """By k-means. Where failures lie in a thin or curved set, most of them are far from its likeliest point."""
    means = normals[_unlike(normals)]
    for _ in range(_CLUSTER_ROUNDS if len(normals) else 0):
        nearest = (_sizes(means) / 2 - normals @ means.T).argmin(axis=1)
        means = np.array([normals[nearest == cluster].mean(axis=0) for cluster in np.unique(nearest)])
    return means


def _sizes(normals: Floats) -> Floats:
    return np.asarray(np.square(normals).sum(axis=1))


def _served(normals: Floats, centres: Floats) -> Bools:
    """Whether some centre makes each failure nearly as much likelier as the smallest centre makes itself."""
    return np.asarray(log_ratios(normals, centres).max(axis=1) > (_sizes(centres).min() - _SERVED**2) / 2)


def _matter(normals: Floats, centres: Floats) -> Bools:
    return np.asarray(_sizes(normals) < _sizes(centres).min() + _NEGLIGIBLE)


def _scripts(sampler: Sampler, normals: Floats) -> Scripts:
    return Scripts(normals, sampler.sample(len(normals)).seeds)


def _single_extremes(sampler: Sampler, most: int) -> Floats:
    """The failures with one number each, at its smallest. No distance announces a fault that is rare and sudden."""
    rows = np.arange(min(2 * sampler.problem.size, most))
    normals = np.zeros((len(rows), sampler.problem.size))
    normals[rows, rows // 2] = _EXTREME * (-1) ** rows
    normals = failing(sampler, normals)[: most // _HALVINGS]
    normals = normals[normals.any(axis=1)]
    step = normals / 2
    for _ in range(_HALVINGS):
        normals -= step * np.isneginf(sampler.run(_scripts(sampler, normals - step))[0])[:, None]
        step /= 2
    return normals


def _at_other_steps(sampler: Sampler, centres: Floats, most: int) -> Floats:
    """What can happen at one step mostly can at the others too, and each is a way of failing of its own."""
    problem, layout = sampler.problem, sampler.problem.layout
    if not (len(centres) and layout.step_size and most):
        return centres[:0]
    origins, delays = np.divmod(np.arange(min(len(centres) * problem.horizon, most)), problem.horizon)
    moved = centres[np.argsort(_sizes(centres))[origins]]
    steps = (np.arange(problem.horizon) - delays[:, None]) % problem.horizon
    by_step = np.take_along_axis(layout.by_step(moved), steps[:, :, None], axis=1)
    moved[:, layout.start_size :] = by_step.reshape(len(moved), -1)
    return failing(sampler, _SLACK * moved) / _SLACK


def _joined(centres: Floats, more: Floats, apart: float = _SERVED) -> Floats:
    """With those of `more` that matter, and that no centre is near."""
    for row in more[_matter(more, centres)] if len(centres) else ():
        if len(centres) < _MOST_CENTRES and np.linalg.norm(centres - row, axis=1).min() > apart:
            centres = np.vstack([centres, row])
    return centres


def _unlike(normals: Floats) -> list[int]:
    """A few small rows that point in different directions: each next one is small, and far from those before it."""
    sizes = np.linalg.norm(normals, axis=1) + 1e-9
    directions, apart, chosen = normals / sizes[:, None], np.full(len(normals), 2.0), []
    for _ in range(min(_CENTRES_A_ROUTE, len(normals))):
        chosen.append(int((apart / sizes).argmax()))
        apart = np.minimum(apart, 1 - directions @ directions[chosen[-1]])
    return chosen
