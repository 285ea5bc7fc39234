"""A finite model whose outcomes are all listed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from saferl.core.arrays import Array, Floats, Ints
from saferl.core.traces import offsets_of
from saferl.finite.model import Digit, Edges, FiniteModel


class Outcome(NamedTuple):
    chance: float
    target: int
    #: `reward`, `terminated` and any other signals of the step. All outcomes name the same ones.
    signals: Mapping[str, float]


class TableModel(FiniteModel):
    def __init__(
        self,
        digits: Sequence[Digit],
        action_names: Sequence[str],
        outcomes: Callable[[int, int], Iterable[Outcome]],
        start_chances: Floats,
    ) -> None:
        """`outcomes` maps a state and an action to what may follow. `start_chances` has one entry a state."""
        self.digits, self.action_names = digits, action_names
        actions = self.actions
        self.starts = np.flatnonzero(start_chances)
        self.start_chances = start_chances[self.starts]
        rows = [
            [outcome for outcome in outcomes(state, action) if outcome.chance > 0]
            for state in range(self.size)
            for action in range(actions)
        ]
        names = list(rows[0][0].signals)
        listed = [
            (outcome.chance, index % actions, *(outcome.signals[name] for name in names))
            for index, row in enumerate(rows)
            for outcome in row
        ]
        distinct, events = np.unique(np.array(listed, np.float64), axis=0, return_inverse=True)
        self.weights, *columns = np.ascontiguousarray(distinct.T)
        self.events = dict(zip(["action", *names], columns, strict=True))
        self.play_on = np.zeros(len(distinct), bool)
        targets = np.array([outcome.target for row in rows for outcome in row], np.int64)
        self._edges = Edges(offsets_of(np.array([len(row) for row in rows])), targets, events)

    def successors(self, states: Ints, actions: Ints) -> Edges:
        rows = states * self.actions + actions
        first = self._edges.offsets[rows]
        counts = self._edges.offsets[rows + 1] - first
        offsets = offsets_of(counts)
        entries = np.arange(offsets[-1]) + np.repeat(first - offsets[:-1], counts)
        return Edges(offsets, self._edges.targets[entries], self._edges.events[entries])

    def tables(self) -> Iterable[Array]:
        return self._edges
