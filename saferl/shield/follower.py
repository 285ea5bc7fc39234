"""A formula's automaton as a table, which a shield steps through on the signals of many episodes at once."""

from collections.abc import Iterable

import numpy as np

from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.errors import require
from saferl.core.expr import substitute, var
from saferl.core.program import Program
from saferl.finite.formula_table import merge_equivalent
from saferl.finite.game import LOST, WON
from saferl.spec.automaton import Automaton
from saferl.spec.formula import Formula

MAX_ENTRIES = 1 << 18


def safety_automaton(formula: Formula, step_signals: Iterable[str], user: str) -> Automaton:
    """Refuses the formulas that no shield can keep."""
    automaton = Automaton(formula, step_signals)
    require(
        not automaton.has_unbounded_eventually,
        f"{user} needs a safety formula, but {formula.text} has an F or U without a deadline. "
        "Give it one, as in F[0,50], or move that part to spec.extra.",
    )
    require(
        not any(atom.is_python for atom in automaton.atoms),
        f"{user} cannot read a Python predicate. Write it as a comparison in the formula.",
    )
    require(automaton.can_reject(), f"No episode can violate {formula.text}, so a shield would be vacuous.")
    return automaton


class Follower:
    """A memory has one row an episode: the index of an open state of the automaton, LOST or WON, then each total."""

    def __init__(self, formula: Formula, automaton: Automaton) -> None:
        #: The rows that `start` and `read` are given.
        self.signals = tuple(sorted(formula.signals))
        self._reads_start = automaton.first_position == 0
        sums = {name: var(name) + summand for name, summand in automaton.totals.items()}
        conditions = substitute([atom.condition for atom in automaton.atoms], sums)
        self.program = Program([*self.signals, *sums], [*conditions, *sums.values()])
        self._bits = 2.0 ** np.arange(len(conditions))
        #: For each state of the automaton, its index, LOST or WON.
        self.index_of = {automaton.initial: 0}
        #: By index, one of the equivalent states of the automaton. They are neither bad nor safe.
        self.open_states = [automaton.initial]
        # The list grows while it is read.
        rows = np.array([self._row(automaton, state, formula.text) for state in self.open_states], np.int64)
        # An episode cannot end in a state that no position leads to.
        accepts = np.array([*map(automaton.accepts, self.open_states)]) | ~np.isin(np.arange(len(rows)), rows)
        merged, kept = merge_equivalent(rows, accepts)
        self.index_of = {state: int(merged[index]) for state, index in self.index_of.items()}
        self.open_states = [self.open_states[index] for index in kept]
        #: By index and valuation. LOST and WON index the last two rows, and never change.
        self.following: Ints = np.vstack([merged[rows[kept]], np.full((2, rows.shape[1]), [[LOST], [WON]])])
        #: By index: whether the formula holds if the episode ends here.
        self.accepts: Bools = np.append(accepts[kept], [False, True])

    def start(self, signals: Floats) -> Floats:
        """After position 0."""
        memory = np.zeros((signals.shape[1], 1 + len(self.program.inputs) - len(self.signals)))
        return self.read(memory, signals) if self._reads_start else memory

    def read(self, memory: Floats, signals: Floats) -> Floats:
        atoms = len(self._bits)
        out = self.program(np.concatenate([signals, memory[:, 1:].T]))
        after = np.empty_like(memory)
        after[:, 0] = self.following[index_in(memory), (self._bits @ (out[:atoms] != 0)).astype(np.int64)]
        after[:, 1:] = out[atoms:].T
        return after

    def _row(self, automaton: Automaton, state: int, text: str) -> list[int]:
        valuations = 1 << len(self._bits)
        require(
            len(self.open_states) * valuations <= MAX_ENTRIES,
            f"Following {text} takes a table of more than {MAX_ENTRIES:,} entries. Shorten its windows, or use fewer "
            "atoms, for example by joining comparisons with min and max.",
        )
        targets = [automaton.step(state, valuation) for valuation in range(valuations)]
        for target in targets:
            if automaton.is_bad(target) or automaton.is_safe(target):
                self.index_of[target] = LOST if automaton.is_bad(target) else WON
            elif target not in self.index_of:
                self.index_of[target] = len(self.open_states)
                self.open_states.append(target)
        return [self.index_of[target] for target in targets]


def index_in(memory: Floats) -> Ints:
    return memory[:, 0].astype(np.int64)
