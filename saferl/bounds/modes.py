"""The formula's automaton, run on sets of states for which an atom may be both true and false."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from saferl.bounds import affine
from saferl.bounds.affine import Affine
from saferl.core.arrays import Bools, Ints
from saferl.spec.automaton import Automaton

#: The mode of a set whose traces can no longer violate the formula.
SETTLED = 0
_ATOMS_A_KEY = 20


class Reading(NamedTuple):
    """What one more position does to each set of a batch."""

    modes: Ints
    #: Some trace may now be a bad prefix.
    bad: Bools
    #: Some trace may violate the formula if it ends here.
    unfinished: Bools


def known_truth(atom: Affine) -> Ints:
    """0 for false, 1 for true, 2 for either."""
    return np.where(affine.is_true(atom), 1, np.where(affine.is_false(atom), 0, 2))


class Modes:
    """A mode stands for the automaton states that a set's traces may be in, less the bad and the safe ones."""

    def __init__(self, automaton: Automaton) -> None:
        self._automaton = automaton
        self.states: list[frozenset[int]] = [frozenset()]
        self._ids = {frozenset[int](): SETTLED}
        self._readings: dict[tuple[int, bytes], tuple[int, bool, bool]] = {}
        # The automaton is built as it is used.
        self._lock = threading.Lock()
        self.initial = self.mode_of(frozenset([automaton.initial]))

    def mode_of(self, states: frozenset[int]) -> int:
        if states not in self._ids:
            self._ids[states] = len(self.states)
            self.states.append(states)
        return self._ids[states]

    def read(self, modes: Ints, atoms: Sequence[Affine]) -> Reading:
        truths = np.zeros((len(atoms), len(modes)), np.int8)
        for row, atom in zip(truths, atoms, strict=True):
            row[:] = known_truth(atom)
        # Few combinations of mode and truths occur in a batch, so each is looked up once.
        groups = modes
        for first in range(0, max(len(atoms), 1), _ATOMS_A_KEY):
            part = truths[first : first + _ATOMS_A_KEY]
            keys = groups * 3**_ATOMS_A_KEY + 3 ** np.arange(len(part)) @ part
            _, examples, groups = np.unique(keys, return_index=True, return_inverse=True)
        with self._lock:
            table = [self._read_one(int(modes[example]), truths[:, example].tobytes()) for example in examples]
        after, bad, unfinished = np.array(table, np.int64).reshape(-1, 3)[groups].T
        return Reading(after, bad.astype(bool), unfinished.astype(bool))

    def _read_one(self, mode: int, truths: bytes) -> tuple[int, bool, bool]:
        if (mode, truths) not in self._readings:
            automaton = self._automaton
            known = [(False, True, None)[truth] for truth in truths]
            reached = {after for state in self.states[mode] for _, after in automaton.successors(state, known)}
            live = frozenset(state for state in reached if not (automaton.is_bad(state) or automaton.is_safe(state)))
            bad = any(map(automaton.is_bad, reached))
            self._readings[mode, truths] = self.mode_of(live), bad, not all(map(automaton.accepts, live))
        return self._readings[mode, truths]
