"""Grid cells, each with what the formula still demands there, that the closed loop never leaves for long."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from saferl.core.arrays import Bools, Ints
from saferl.core.errors import require
from saferl.rollout.lattice import Lattice
from saferl.rollout.proof_problem import Problem
from saferl.spec.automaton import Automaton
from saferl.verify.pieces import Pieces, Stepper
from saferl.verify.reach.cells import MAX_TAGS, CellSet

#: In a tag, in place of a position: the cell serves every position from its earliest on.
ANY_POSITION = -1
_CHUNK = 2048


class Ranges(NamedTuple):
    """The cells that hold each piece of a batch."""

    low: Ints
    high: Ints
    tags: Ints
    positions: Ints

    def part(self, chosen: Bools) -> "Ranges":
        return Ranges(*(field[..., chosen] for field in self))


class Invariant:
    """Each cell claims that no trace from it violates the formula, from its earliest position to the horizon.

    For all time, positions do not count and are all 0. The claims hold together if every cell's pieces are back among
    the cells after some steps, with no doubt on the way: a shortest violating trace would yield a shorter one.
    """

    def __init__(self, stepper: Stepper, lattice: Lattice) -> None:
        self.stepper = stepper
        self.lattice = lattice
        self.cells = CellSet(stepper.dimensions)
        #: The mode and the position of each tag.
        self.tags: list[tuple[int, int]] = []
        self._numbers: dict[tuple[int, int], int] = {}
        self._timed = _depends_on_position(stepper.problem)

    def tag(self, mode: int, position: int) -> int:
        key = mode, position if self._timed else ANY_POSITION
        if key not in self._numbers:
            require(len(self.tags) < MAX_TAGS, "The formula has too many states for a grid. Use verifier=smt.")
            self._numbers[key] = len(self.tags)
            self.tags.append(key)
        return self._numbers[key]

    def locate(self, pieces: Pieces, padding: float = 0.0) -> tuple[Ranges, Bools]:
        """Also says which pieces lie within the grid at all. The ranges of the others mean nothing."""
        low, high, inside = self.lattice.cover(pieces.state, self.cells.limit, padding)
        positions = pieces.positions * (self.stepper.problem.horizon is not None)
        keys, groups = np.unique(pieces.modes << 32 | positions * self._timed, return_inverse=True)
        tags = np.array([self.tag(*divmod(key, 1 << 32)) for key in keys.tolist()], np.int64)
        return Ranges(low, high, tags[groups], positions), inside

    def pieces(self, cells: Ints) -> Pieces:
        modes = np.array([mode for mode, _ in self.tags], np.int64)[self.cells.tags(cells)]
        states = self.lattice.states(self.cells.indices(cells), self.stepper.symbols)
        return Pieces(states, modes, self.cells.earliest[cells])


class Step(NamedTuple):
    pieces: Pieces
    parents: Ints
    doubtful: Bools
    running: Bools
    unfinished: Bools


def advance(stepper: Stepper, pieces: Pieces, threads: Executor) -> Step:
    """`Stepper.advance` in chunks of a fixed size, so that the result does not depend on the number of threads."""

    def one(first: int) -> Step:
        outcome, branches = stepper.advance(pieces[first : first + _CHUNK])
        return Step(outcome.pieces, branches.parents + first, outcome.doubtful, outcome.running, outcome.unfinished)

    parts, *masks = zip(*threads.map(one, range(0, len(pieces), _CHUNK)), strict=True)
    return Step(Pieces.concatenate(parts), *map(np.concatenate, masks))


def states_in_order(automaton: Automaton) -> Sequence[int]:
    """All its states, in an order that depends on the formula alone. Its own numbers depend on its history."""
    ordered, seen = [automaton.initial], {automaton.initial}
    for state in ordered:
        for _, after in automaton.successors(state, [None] * len(automaton.atoms)):
            if after not in seen:
                seen.add(after)
                ordered.append(after)
    return ordered


def _depends_on_position(problem: Problem) -> bool:
    """If not, a state that is safe from one position to the horizon is also safe from any later one."""
    if problem.horizon is None:
        return False
    automaton = problem.automaton
    can_be_cut_short = problem.horizon == problem.env.max_steps and not all(
        automaton.is_bad(state) or automaton.accepts(state) for state in states_in_order(automaton)
    )
    return can_be_cut_short or not problem.formula.signals.isdisjoint({"step", "truncated"})
