"""Models in DRN, the explicit format of the Storm model checker.

The label `violated` marks the state in which the formula is violated, and `failing` all in which it would be if the
episode ended there.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from saferl.core.arrays import Bools, Ints
from saferl.finite.chain import Chain
from saferl.finite.mdp import LOST_AT, SINKS, Mdp

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def write_mdp(mdp: Mdp, open_states: Bools, path: Path) -> None:
    matrix = mdp.matrix.copy()
    matrix.sum_duplicates()
    _write("MDP", matrix, mdp.starts, open_states, path)


def write_chain(chain: Chain, path: Path) -> None:
    _write("DTMC", chain.transitions(), chain.mdp.starts, chain.fails_at_end, path)


def _write(kind: str, matrix: "csr_array", starts: Ints, open_states: Bools, path: Path) -> None:
    states = len(open_states)
    actions = matrix.shape[0] // states
    violated = np.arange(states) == LOST_AT
    labels = {"init": np.isin(np.arange(states), starts), "violated": violated, "failing": violated | open_states}
    header = f"@type: {kind}\n@parameters\n\n@reward_models\n\n@nr_states\n{states}\n@nr_choices\n{states * actions}\n"
    with path.open("w", encoding="utf-8") as file:
        file.write(f"// Exported by saferl, format 1\n{header}@model\n")
        for state in range(states):
            file.write(" ".join([f"state {state}", *(name for name, marked in labels.items() if marked[state])]) + "\n")
            file.writelines(_choices(matrix, state, actions))


def _choices(matrix: "csr_array", state: int, actions: int) -> Iterator[str]:
    for action in range(actions):
        yield f"\taction {action}\n"
        span = slice(*matrix.indptr[state * actions + action : state * actions + action + 2])
        edges = zip(matrix.indices[span].tolist(), matrix.data[span].tolist(), strict=True)
        yield from (f"\t\t{target} : {chance!r}\n" for target, chance in ([(state, 1)] if state < SINKS else edges))
