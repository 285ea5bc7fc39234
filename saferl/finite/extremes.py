"""The probability of losing in an `Mdp` for the worst and the best agent that keep to some of its actions."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from saferl.core.arrays import Array, Bools, Floats, Ints
from saferl.core.jit import kernel
from saferl.core.progress import progress
from saferl.finite.mdp import LOST_AT, SINKS, Mdp

_STATES_A_JOB = 1 << 16


class Extremes(NamedTuple):
    """By state."""

    worst: Floats
    best: Floats
    #: Of the agent that may take any action.
    worst_of_all: Floats


def extreme_risks(mdp: Mdp, allowed: Bools, noise: float, steps: int, workers: int) -> Extremes:
    """Within so many steps. `noise` is the chance that a uniformly random action replaces the chosen one.

    All three share one pass over the edges, since reading those from memory is what takes the time.
    """
    values = np.zeros((len(mdp.nodes), len(Extremes._fields)))
    values[LOST_AT] = 1.0
    earlier = values.copy()
    with ThreadPoolExecutor(workers) as pool, progress("probabilities: steps", steps) as advance:
        for _ in range(steps):
            sweep = partial(_sweep, mdp.offsets, mdp.targets, mdp.chances, allowed, noise, values, earlier)
            if not sum(pool.map(sweep, range(SINKS, len(values), _STATES_A_JOB))):
                break
            values, earlier = earlier, values
            advance(1)
    return Extremes(*values.T)


@kernel
def _sweep(
    offsets: Ints, targets: Array, chances: Floats, allowed: Bools, noise: float, later: Floats, out: Floats, first: int
) -> bool:
    """One step back, for one job's states. Says whether any value changed."""
    actions, changed = allowed.shape[1], False
    for state in range(first, min(first + _STATES_A_JOB, len(out))):
        worst, best, worst_of_all = 0.0, 1.0, 0.0
        sum0 = sum1 = sum2 = 0.0
        for action in range(actions):
            risk0 = risk1 = risk2 = 0.0
            row = np.uint64(state * actions + action)
            for edge in range(np.uint64(offsets[row]), np.uint64(offsets[row + np.uint64(1)])):
                chance, target = chances[edge], np.uint32(targets[edge])
                risk0 += chance * later[target, 0]
                risk1 += chance * later[target, 1]
                risk2 += chance * later[target, 2]
            sum0, sum1, sum2 = sum0 + risk0, sum1 + risk1, sum2 + risk2
            worst_of_all = max(worst_of_all, risk2)
            if allowed[state, action]:
                worst, best = max(worst, risk0), min(best, risk1)
        for column, (chosen, total) in enumerate(((worst, sum0), (best, sum1), (worst_of_all, sum2))):
            out[state, column] = (1 - noise) * chosen + noise * total / actions
            changed |= out[state, column] != later[state, column]
    return changed
