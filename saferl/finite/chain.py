"""The Markov chain that remains of an `Mdp` once the chance of each action is fixed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from saferl.core.arrays import Array, Bools, Floats, Ints
from saferl.core.jit import kernel
from saferl.finite.mdp import LOST_AT, Mdp

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_RELATIVE_ERROR = 1e-13


@dataclass(frozen=True)
class Path:
    log_chance: float
    #: Its place among the starts.
    start: int
    #: Each action, and the place of its outcome among that action's edges.
    steps: list[tuple[int, int]]


@dataclass(frozen=True, eq=False)
class Chain:
    """A horizon of None is all time."""

    mdp: Mdp
    #: Shape (states, actions). An action may have edges and yet no chance: rounding alone could bring it about.
    weights: Floats
    #: The states that count as lost if the horizon ends in them.
    fails_at_end: Bools
    #: Called at every step of a computation, which it may end by raising.
    tick: Callable[[], None]

    def risk(self, horizon: int | None) -> float:
        if horizon is None:
            return self._eventual_risk()

        def average(risks: Floats) -> Floats:
            self.tick()
            return np.asarray(np.einsum("sa,sa->s", risks, self.weights))

        return self.mdp.from_start(self.mdp.risks(horizon, average, self.fails_at_end))

    def transitions(self) -> "csr_array":
        """From state to state. The sinks have empty rows."""
        from scipy.sparse import csr_array

        mdp = self.mdp
        chances = mdp.chances * np.repeat(self.weights.ravel(), np.diff(mdp.offsets))
        matrix = csr_array((chances, mdp.targets, mdp.offsets[:: mdp.actions]), shape=(len(mdp.nodes),) * 2, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def can_lose(self, horizon: int | None) -> bool:
        """Along any stored edge, whatever its action's chance."""
        return self._cheapest(np.zeros(self.weights.size), horizon) is not None

    def likeliest_loss(self, horizon: int | None) -> Path | None:
        with np.errstate(divide="ignore"):
            return self._cheapest(-np.log(np.minimum(self.weights.ravel(), 1.0)), horizon)

    def _cheapest(self, action_costs: Floats, horizon: int | None) -> Path | None:
        """Viterbi's algorithm. Costs are negative logarithms, which do not underflow."""
        mdp = self.mdp
        active = np.unique(mdp.starts)
        # Several starts may be lost at once, and share that state.
        first = np.array([max(np.flatnonzero(mdp.starts == s), key=mdp.start_chances.item) for s in active])
        costs = -np.log(mdp.start_chances[first])
        best, via = np.full(len(mdp.nodes), np.inf), np.zeros(len(mdp.nodes), np.int64)
        best[active] = costs
        # To arrive later and dearer is never better, unless it matters where the horizon ends.
        timed = horizon is not None and bool(self.fails_at_end.any())
        layers: list[tuple[Ints, Ints]] = []
        bound, end = np.inf, None
        while True:
            losing = (active == LOST_AT) | (self.fails_at_end[active] & (len(layers) == horizon))
            if losing.any() and costs[losing].min() < bound:
                bound, end = costs[losing].min(), (len(layers), int(active[losing][costs[losing].argmin()]))
            active, costs = active[costs < bound], costs[costs < bound]
            if len(layers) == horizon or not len(active):
                break
            self.tick()
            if timed:
                best[:] = np.inf
            active = _relax(active, costs, action_costs, mdp.offsets, mdp.targets, mdp.chances, best, via)
            costs = best[active]
            layers.append((active, via[active]))
        if end is None:
            return None
        steps, state = [], end[1]
        for states, edges in reversed(layers[: end[0]]):
            edge = edges[np.searchsorted(states, state)]
            row = int(np.searchsorted(mdp.offsets, edge, side="right")) - 1
            state, action = divmod(row, mdp.actions)
            steps.append((action, int(edge - mdp.offsets[row])))
        return Path(-float(bound), int(first[mdp.starts[first] == state][0]), steps[::-1])

    def _eventual_risk(self) -> float:
        """The graph settles the states of risk 0 and 1. Then the chance of being in neither is stepped away."""
        matrix = self.transitions()
        risky = _can_reach(matrix, np.arange(len(self.mdp.nodes)) == LOST_AT)
        doomed = ~_can_reach(matrix, ~risky)
        mass = np.bincount(self.mdp.starts, self.mdp.start_chances, len(doomed))
        forward, risk = matrix.T.tocsr(), 0.0
        while True:
            risk += mass[doomed].sum()
            mass[doomed | ~risky] = 0.0
            # What is left bounds the error.
            if mass.sum() <= _RELATIVE_ERROR * risk:
                return min(1.0, float(risk))
            self.tick()
            mass = forward @ mass


def _can_reach(matrix: "csr_array", goals: Bools) -> Bools:
    from scipy.sparse.csgraph import dijkstra

    return np.isfinite(dijkstra(matrix.T, indices=np.flatnonzero(goals), unweighted=True, min_only=True))


@kernel
def _relax(
    active: Ints, costs: Floats, action_costs: Floats, offsets: Ints, targets: Array, chances: Floats,
    best: Floats, via: Ints,
) -> Ints:  # fmt: skip
    """Take one step from the active states. Returns those whose best cost fell, and notes the edges that did it."""
    actions = len(action_costs) // len(best)
    improved = np.zeros(len(best), np.bool_)
    for place in range(len(active)):
        for row in range(active[place] * actions, (active[place] + 1) * actions):
            for edge in range(offsets[row], offsets[row + 1]):
                cost = costs[place] + action_costs[row] - np.log(min(chances[edge], 1.0))
                if cost < best[targets[edge]]:
                    best[targets[edge]], via[targets[edge]], improved[targets[edge]] = cost, edge, True
    return np.flatnonzero(improved)
