"""The file that a proof by `verifier=reach` leaves: its grid and its cells, and nothing that must be believed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from saferl.core.array_file import reading_arrays, save_arrays
from saferl.core.arrays import Floats, Ints
from saferl.core.digest import digest
from saferl.core.policy import Policy
from saferl.verify.reach.closure import Closure
from saferl.verify.reach.invariant import states_in_order

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Certificate:
    #: What it was made for. These only give a clearer message; the checker relies on neither.
    formula: str
    agent: str
    #: Cell `i` holds the states with `i <= matrix @ state <= i + 1`.
    matrix: Floats
    #: The cuts of the start box along each variable.
    parts: Ints
    #: Every piece is back among the cells within so many steps.
    patience: int
    #: For each cell: its index (shape (variables, cells)), its mode and its earliest position.
    indices: Ints
    modes: Ints
    earliest: Ints
    #: Rows (mode, automaton state), with states numbered as by `states_in_order`.
    members: Ints

    @classmethod
    def of(cls, closure: Closure, policy: Policy) -> "Certificate":
        invariant = closure.invariant
        problem, cells = invariant.stepper.problem, invariant.cells
        numbers = {state: number for number, state in enumerate(states_in_order(problem.automaton))}
        modes = np.array([mode for mode, _ in invariant.tags], np.int64)[cells.tags(slice(None))]
        members = [(mode, numbers[state]) for mode in np.unique(modes) for state in problem.modes.states[mode]]
        return cls(
            problem.formula.text, agent_digest(policy), invariant.lattice.matrix, closure.parts, closure.patience,
            cells.indices(slice(None)), modes, cells.earliest.copy(), np.array(members, np.int64).reshape(-1, 2),
        )  # fmt: skip

    def save(self, path: Path) -> None:
        save_arrays(path, FORMAT, vars(self))

    @classmethod
    def load(cls, path: Path | str) -> "Certificate":
        with reading_arrays(path, "a certificate", FORMAT) as stored:
            parts, indices, modes, earliest, members = (
                stored[name].astype(np.int64, casting="safe")
                for name in ("parts", "indices", "modes", "earliest", "members")
            )
            return cls(
                str(stored["formula"]), str(stored["agent"]), stored["matrix"].astype(np.float64), parts,
                int(stored["patience"]), indices, modes, earliest, members,
            )  # fmt: skip


def agent_digest(policy: Policy) -> str:
    """Of the weights. Agents without a network share one digest."""
    layers = policy.network.layers if policy.network else ()
    return digest(*(part for layer in layers for part in (layer.weight, layer.bias)))
