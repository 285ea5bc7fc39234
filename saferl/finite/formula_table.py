"""A formula's automaton as a table over a finite model's labels, with its totals and, where needed, a clock."""

from dataclasses import dataclass

import numpy as np

from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.errors import SafeRLError, require
from saferl.core.expr import substitute, var
from saferl.core.program import Program
from saferl.finite.game import LOST, WON
from saferl.finite.labels import CLOCK_SIGNALS, Labels
from saferl.finite.model import FiniteModel
from saferl.spec.automaton import Automaton
from saferl.spec.formula import Formula
from saferl.spec.inputs import nan_probe

MAX_MEMORIES = 20_000
_MAX_ENTRIES = 1 << 25

#: The automaton's state, the steps taken (0 without a clock), and the totals.
Memory = tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Tracker:
    """Its states are called memories. LOST: the formula is violated. WON: it holds, or the episode ended with it."""

    labels: Labels
    #: By label: the memory after position 0.
    first: Ints
    #: By memory and label: the memory after a step.
    following: Ints
    #: By memory: whether the formula holds if the episode ends here.
    accepts: Bools
    #: The time limit, if the memories count the steps up to it. Otherwise 0.
    clock: int


class _TooManyMemoriesError(SafeRLError):
    pass


def automaton_for(model: FiniteModel, formula: Formula) -> Automaton:
    """Refuses the formulas that no analysis of a finite model can follow."""
    automaton = Automaton(formula, model.events.keys() - {"terminated"})
    for atom in automaton.atoms:
        require(not atom.is_python, f"'{atom.text}' calls Python, which a solver cannot look into. Use comparisons.")
    require(automaton.can_reject(), f"No episode can violate {formula.text}, so the answer would be vacuous.")
    return automaton


def track(
    model: FiniteModel, formula: Formula, time_limit: int | None, *, play_on: bool = False, timeless: bool = True
) -> Tracker:
    """`timeless`: its user counts no steps. The tracker then does, if the time limit can cut off an open obligation."""
    automaton = automaton_for(model, formula)
    labels = Labels.of(model, formula.signals, play_on=play_on)
    reads_clock = not CLOCK_SIGNALS.isdisjoint(formula.signals)
    require(
        time_limit is not None or not reads_clock,
        f"{formula.text} reads step or truncated, which needs a time limit. Set env.max_steps, and no null horizon.",
    )
    if not reads_clock:
        try:
            tracker = _Builder(model, formula, automaton, labels, 0).build()
            if time_limit is None or not timeless or tracker.accepts.all():
                return tracker
        except _TooManyMemoriesError:
            # Totals that grow for ever may still take few values within the time limit.
            if time_limit is None or not automaton.totals:
                raise
    return _Builder(model, formula, automaton, labels, time_limit or 0).build()


class _Builder:
    def __init__(self, model: FiniteModel, formula: Formula, automaton: Automaton, labels: Labels, clock: int) -> None:
        self._text, self._automaton, self._labels, self._clock = formula.text, automaton, labels, clock
        kinds, states = labels.examples()
        of_state = [name for name in model.state_signals if name in formula.signals]
        self._terminated, self._ends = labels.kinds[kinds, -2:].T != 0
        self._signals = np.vstack([labels.kinds[kinds, :-1].T, model.read(of_state, states)])
        sums = {name: var(name) + summand for name, summand in automaton.totals.items()}
        conditions = substitute([atom.condition for atom in automaton.atoms], sums)
        self._program = Program(
            [*labels.names, *of_state, "step", "truncated", *sums],
            [nan_probe([*conditions, *sums.values()]), *conditions, *sums.values()],
        )
        self._numbers: dict[Memory, int] = {}
        self._memories: list[Memory] = []
        self._letters: dict[Memory, tuple[list[list[float]], Ints]] = {}

    def build(self) -> Tracker:
        before = (self._automaton.initial, 0, *[0.0] * len(self._automaton.totals))
        if self._automaton.first_position:
            first = np.full(self._labels.count, self._number(before))
        else:
            first = self._row(before, 0)
        # The list grows while it is read.
        rows = [self._row(memory, int(memory[1]) + bool(self._clock)) for memory in self._memories]
        following = np.array(rows, np.int64).reshape(-1, self._labels.count)
        # An episode has at least one step, so it cannot end in a memory that no step leads to.
        accepts = np.array([self._automaton.accepts(int(memory[0])) for memory in self._memories], bool)
        accepts |= ~np.isin(np.arange(len(accepts)), following)
        merged, kept = merge_equivalent(following, accepts)
        return Tracker(self._labels, merged[first], merged[following[kept]], accepts[kept], self._clock)

    def _row(self, memory: Memory, step: int) -> Ints:
        """The memory after each label, read at position `step`."""
        automaton, atoms = self._automaton, len(self._automaton.atoms)
        letters, letter_of_label = self._read((step, *memory[2:]))
        targets = []
        for terminated, ends, *values in letters:
            state = automaton.step(int(memory[0]), sum(1 << bit for bit in range(atoms) if values[bit]))
            out_of_time = step == self._clock > 0
            if automaton.is_bad(state) or ((terminated or out_of_time) and not automaton.accepts(state)):
                targets.append(LOST)
            elif automaton.is_safe(state) or ends or out_of_time:
                targets.append(WON)
            else:
                targets.append(self._number((state, step, *values[atoms:])))
        return np.array(targets, np.int64)[letter_of_label]

    def _read(self, context: Memory) -> tuple[list[list[float]], Ints]:
        """For a step and the totals before it: the distinct effects of the labels, and which each label has."""
        if context not in self._letters:
            step, *totals = context
            given = np.repeat(np.array([[step, step == self._clock > 0, *totals]], float).T, len(self._ends), axis=1)
            out: Floats = self._program(np.vstack([self._signals, given]))
            require(
                not np.isnan(out[0]).any(),
                f"The arithmetic of {self._text} gives NaN in some state. Guard against 0/0, and sqrt or log below 0.",
            )
            effects = np.vstack([self._terminated, self._ends, out[1:]]).T
            letters, letter_of_label = np.unique(effects, axis=0, return_inverse=True)
            self._letters[context] = letters.tolist(), letter_of_label
        return self._letters[context]

    def _number(self, memory: Memory) -> int:
        if memory not in self._numbers:
            if len(self._memories) >= min(MAX_MEMORIES, _MAX_ENTRIES // self._labels.count):
                raise _TooManyMemoriesError(
                    f"Following {self._text} takes more than {len(self._memories):,} states of memory. Shorten its "
                    "windows or env.max_steps, and take totals only of signals with few values."
                )
            self._numbers[memory] = len(self._memories)
            self._memories.append(memory)
        return self._numbers[memory]


def merge_equivalent(following: Ints, accepts: Bools) -> tuple[Ints, Ints]:
    """Moore's algorithm. Returns each memory's class, followed by LOST and WON, and one memory of each class."""
    classes, count = accepts.astype(np.int64), -1
    while True:
        merged = np.concatenate([classes, [LOST, WON]])
        numbers: dict[bytes, int] = {}
        rows = np.column_stack([classes, merged[following]])
        classes = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows], np.int64)
        if len(numbers) == count:
            return merged, np.unique(classes, return_index=True)[1]
        count = len(numbers)
