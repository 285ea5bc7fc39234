"""The deterministic automaton of a formula, for verifiers and shields. States are built as they are reached."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from saferl.core.errors import require
from saferl.spec.comparisons import Comparisons
from saferl.spec.formula import Formula
from saferl.spec.graph import UNBOUNDED, Kind
from saferl.spec.obligations import BROKEN, MET, Demand, met_at_end
from saferl.spec.progression import Progression

MAX_STATES = 50_000
#: The most ways in which unknown atoms may lead out of one state.
MAX_GUARDS = 10_000
#: The most work, as `Progression` counts it, that finding them may take. A large formula reaches this limit first.
MAX_WORK = 5_000_000

#: The truth of some atoms, by index, and the state to which they lead.
Branch: TypeAlias = tuple[dict[int, bool], int]


class Automaton:
    """Reads one valuation of `atoms` for each position from `first_position` on. Not for several threads at once."""

    def __init__(self, formula: Formula, step_signals: Iterable[str] = ()) -> None:
        graph = formula.graph
        self._progression = Progression(graph)
        self.first_position = formula.first_position(frozenset(step_signals))
        self.atoms = self._progression.atoms
        #: Variables of the atoms. Each is the sum of its expression from `first_position` up to and including the
        #: current position; the caller accumulates them.
        self.totals = graph.totals
        outside_budgets = graph.reachable([graph.root], stop=lambda node: node.kind is Kind.BUDGET)
        nodes = [(graph.nodes[ref >> 1], ref & 1) for ref in outside_budgets]
        #: True if an `F` or `U` without a deadline can be violated by the end of the trace alone.
        self.has_unbounded_eventually = any(node.high == UNBOUNDED and not negated for node, negated in nodes)
        #: True if some budget can be judged only at the end of the trace.
        self.has_open_budget = any(node.kind is Kind.BUDGET for node, _ in nodes)
        self._demands: list[Demand] = []
        self._states: dict[Demand, int] = {}
        self._steps: dict[tuple[int, int], int] = {}
        self._branches: dict[tuple[int, int, int], list[Branch]] = {}
        #: The state before any position is read.
        self.initial = self._state(self._progression.initial)

    def __len__(self) -> int:
        """The number of states built so far. They are numbered from 0."""
        return len(self._demands)

    def step(self, state: int, valuation: int) -> int:
        """Bit i of `valuation` is the truth of atom i."""
        if (state, valuation) not in self._steps:
            bits = int(valuation)
            self._steps[state, bits] = self._state(self._progression.step(self._demands[state], bits, ~bits))
        return self._steps[state, valuation]

    def successors(self, state: int, known: Sequence[bool | None]) -> list[Branch]:
        """Disjoint guards that cover all valuations of the atoms given as None, and name only atoms that matter."""
        true = sum(1 << bit for bit, value in enumerate(known) if value)
        false = sum(1 << bit for bit, value in enumerate(known) if value is not None and not value)
        if (state, true, false) not in self._branches:
            self._branches[state, true, false] = self._split(self._demands[state], true, false)
        return [(dict(guard), target) for guard, target in self._branches[state, true, false]]

    def is_bad(self, state: int) -> bool:
        """Whether the formula is violated whatever follows."""
        return self._demands[state] == BROKEN

    def is_safe(self, state: int) -> bool:
        """Whether the formula is satisfied whatever follows."""
        return self._demands[state] == MET

    def accepts(self, state: int) -> bool:
        """Whether the formula is satisfied if the trace ends here."""
        return met_at_end(self._demands[state])

    def can_reject(self) -> bool:
        """Whether some sequence of valuations violates the formula, of those that `Comparisons` allows."""
        queue, seen, possible = deque([self.initial]), {self.initial}, Comparisons(self.atoms).allow
        while queue:
            tree = self._decision_tree(self._demands[queue.popleft()], 0, 0, possible)
            for target in (self._state(item) for item in tree if not isinstance(item, int)):
                if not self.accepts(target):
                    return True
                if target not in seen:
                    seen.add(target)
                    queue.append(target)
        return False

    def may_be_open_at(self, position: int) -> bool:
        """Whether a trace may violate the formula merely by ending there, taking the atoms to be independent."""
        states, unknown = {self.initial}, [None] * len(self.atoms)
        for _ in range(self.first_position, position + 1):
            before, states = states, {after for state in states for _, after in self.successors(state, unknown)}
            if states == before:
                break
        return not all(self.is_bad(state) or self.accepts(state) for state in states)

    def _state(self, demand: Demand) -> int:
        if demand not in self._states:
            require(
                len(self._demands) < MAX_STATES,
                f"The formula's automaton has more than {MAX_STATES:,} states. "
                "Shorten its windows, or let them start at 0.",
            )
            self._states[demand] = len(self._demands)
            self._demands.append(demand)
        return self._states[demand]

    def _split(self, demand: Demand, true: int, false: int) -> list[Branch]:
        # Until the end, a guard is the bits of its true atoms and of its false ones, which are cheap to extend.
        done: list[list[tuple[int, int, int]]] = []
        for item in self._decision_tree(demand, true, false):
            if not isinstance(item, int):
                done.append([(0, 0, self._state(item))])
            elif (if_true := done.pop()) != done[-1]:
                joined = [(ones | 1 << item, zeros, to) for ones, zeros, to in if_true]
                done[-1] = joined + [(ones, zeros | 1 << item, to) for ones, zeros, to in done[-1]]
        return [
            ({bit: bool(ones >> bit & 1) for bit in range(len(self.atoms)) if (ones | zeros) >> bit & 1}, to)
            for ones, zeros, to in done[0]
        ]

    def _decision_tree(
        self, demand: Demand, true: int, false: int, possible: Callable[[int, int], bool] = lambda true, false: True
    ) -> Iterator[Demand | int]:
        """In postfix order: a leaf is the next demand, and an atom follows its false half and its true half."""
        tasks: list[tuple[int, int] | int] = [(true, false)]
        leaves, budget = 0, self._progression.work + MAX_WORK
        while tasks:
            task = tasks.pop()
            if isinstance(task, int):
                yield task
                continue
            true, false = task
            if not possible(true, false):
                continue
            require(
                leaves < MAX_GUARDS and self._progression.work <= budget,
                f"The formula splits into too many cases in one step (at most {MAX_GUARDS:,}, and fewer in a large "
                "formula). Use fewer atoms, for example by joining comparisons with min and max.",
            )
            # Demands are monotone in the literals: if the worst and the best case agree, so does every case.
            worst = self._progression.step(demand, true, false)
            if worst != self._progression.step(demand, ~false, ~true):
                atom = self._progression.open_atom(demand, true, false)
                tasks += [atom, (true | 1 << atom, false), (true, false | 1 << atom)]
                continue
            leaves += 1
            yield worst
