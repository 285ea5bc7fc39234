"""Safety games. The player picks a move, the adversary one of its successors, and the player must never lose.

No edge is stored: the solver asks the arena for successors whenever it needs them, a cache-sized chunk at a time.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from saferl.core.arrays import Bools, Ints
from saferl.core.jit import kernel
from saferl.core.progress import progress

#: Successors that end the play.
LOST, WON = -2, -1
#: One bit a state, least significant first.
Bits = NDArray[np.uint8]
Links = NDArray[np.int32]

_UNSEEN, _QUEUED, _EXPANDED = 0, 1, 2
# Threads take blocks of states. Which states depend on which is noted for groups, which is far smaller.
_BLOCK, _GROUP = 1 << 16, 64
_PAIRS_A_CHUNK = 8192
# Measured on gridworlds: the marks, the moves, the links and, if most states lose, the list of those.
_BYTES_A_STATE = 12


class Arena(Protocol):
    """States are numbered from 0 to `size - 1`. The solver is fastest if near numbers have near successors."""

    @property
    def size(self) -> int: ...

    @property
    def moves(self) -> int: ...

    def successors(self, states: Ints, moves: Ints) -> tuple[Ints, Ints]:
        """`(offsets, targets)`: pair `i` leads to `targets[offsets[i]:offsets[i + 1]]`, which is never empty.

        A target is a state, LOST or WON. Several threads call this at once.
        """


@dataclass(frozen=True, eq=False)
class Solution:
    #: How many states some play reaches before it ends.
    reachable: int
    #: The reachable states from which the player can avoid LOST for ever.
    winning: Bits
    #: `losing[k]` holds, sorted, the states in which the adversary needs exactly `k + 1` steps to win.
    losing: Sequence[Ints]

    @property
    def winning_count(self) -> int:
        return self.reachable - sum(map(len, self.losing))

    def steps_to_lose(self, states: Ints) -> NDArray[np.float64]:
        """Under best play on both sides. Infinite for a winning state."""
        steps = np.where(states == LOST, 0.0, np.inf)
        for count, layer in enumerate(self.losing, 1):
            steps[layer[np.minimum(np.searchsorted(layer, states), len(layer) - 1)] == states] = count
        return steps


def memory_needed(arena: Arena) -> int:
    """An estimate, in bytes."""
    return arena.size * _BYTES_A_STATE


def solve(arena: Arena, starts: Ints, workers: int = 1) -> Solution:
    """The greatest set of states, among those reachable from `starts`, that the player can stay in."""
    with ThreadPoolExecutor(workers) as pool:
        solver = _Solver(arena, pool)
        reachable = solver.explore(starts[starts >= 0])
        losing = list(solver.losing_layers())
    return Solution(reachable, solver.winning, losing)


def winning_region(arena: Arena, needed: Ints, workers: int = 1, deadline: float = math.inf) -> Bits:
    """The greatest set of states, reachable or not, that the player can stay in. Empty if it lacks one of `needed`.

    Raises `TimeoutError` once `time.monotonic()` passes `deadline`.
    """
    with ThreadPoolExecutor(workers) as pool:
        solver = _Solver(arena, pool, deadline)
        solver.include_all()
        for _ in solver.losing_layers():
            if not _all_winning(np.array([0, len(needed)]), needed, solver.winning)[0]:
                return solver.winning[:0]
    return solver.winning


def every_move(states: Ints, moves: int) -> tuple[Ints, Ints]:
    """Each state paired with each move, state by state."""
    return np.repeat(states, moves), np.tile(np.arange(moves), len(states))


def safe_moves(arena: Arena, winning: Bits, states: Ints) -> Bools:
    """Shape (states, moves): those that stay in the winning region whatever the adversary does."""
    return _all_winning(*arena.successors(*every_move(states, arena.moves)), winning).reshape(-1, arena.moves)


def losing_play(arena: Arena, solution: Solution, state: int) -> list[tuple[int, int]]:
    """From a losing state, the longest resistance: each move, and which of its successors the adversary picks."""
    play = []
    while state != LOST:
        offsets, targets = arena.successors(*every_move(np.array([state]), arena.moves))
        steps = solution.steps_to_lose(targets)
        move = int(np.minimum.reduceat(steps, offsets[:-1]).argmax())
        reply = int(steps[offsets[move] : offsets[move + 1]].argmin())
        play.append((move, reply))
        state = int(targets[offsets[move] + reply])
    return play


class _Solver:
    """Each state keeps one move that is not yet known to lose, and is looked at again only if a successor falls."""

    def __init__(self, arena: Arena, pool: ThreadPoolExecutor, deadline: float = math.inf) -> None:
        self._arena = arena
        self._deadline = deadline
        self._pool = pool
        self._blocks = range(max(1, -(-arena.size // _BLOCK)))
        self._size = len(self._blocks) * _BLOCK
        self._move = np.zeros(self._size, np.min_scalar_type(arena.moves))
        #: For each block, pairs of a group of its states and a group into which their kept moves lead.
        self._links: list[list[Links]] = [[] for _ in self._blocks]
        self.winning: Bits = np.zeros(0, np.uint8)

    def include_all(self) -> None:
        self.winning = np.packbits(np.arange(self._size) < self._arena.size, bitorder="little")

    def explore(self, starts: Ints) -> int:
        # Two threads may race on one mark. At worst an expanded state is queued, and so expanded, again.
        marks = np.zeros(self._size, np.uint8)
        marks[starts] = _QUEUED

        def expand(block: int) -> int:
            queued = block * _BLOCK + np.flatnonzero(marks[block * _BLOCK : (block + 1) * _BLOCK] == _QUEUED)
            marks[queued] = _EXPANDED
            for states in _chunks(queued, max(1, _PAIRS_A_CHUNK // self._arena.moves)):
                _queue(self._arena.successors(*every_move(states, self._arena.moves))[1], marks)
            return len(queued)

        with progress("game: reachable states") as advance:
            while expanded := sum(self._pool.map(expand, self._blocks)):
                advance(expanded)
        self.winning = np.packbits(marks, bitorder="little")
        return int(np.count_nonzero(marks))

    def losing_layers(self) -> Iterator[Ints]:
        check: Callable[[int], Ints] = self._check_all
        with progress("game: losing states") as advance:
            # A layer leaves the winning set only after its round, so threads never read what another writes.
            while len(layer := np.sort(np.concatenate(list(self._pool.map(check, self._blocks))))):
                np.bitwise_xor.at(self.winning, layer >> 3, (1 << (layer & 7)).astype(np.uint8))
                self._fallen = np.zeros(self._size // _GROUP, bool)
                self._fallen[layer // _GROUP] = True
                check = self._check_affected
                advance(len(layer))
                yield layer

    def _check_all(self, block: int) -> Ints:
        return self._losers(block, self._members(block), linked=False)

    def _check_affected(self, block: int) -> Ints:
        affected = np.zeros(_BLOCK // _GROUP, bool)
        for sources, targets in self._links[block]:
            affected[sources[self._fallen[targets]] % len(affected)] = True
        if not affected.any():
            return np.zeros(0, np.int64)
        return self._losers(block, self._members(block) & np.repeat(affected, _GROUP), linked=True)

    def _members(self, block: int) -> Bools:
        bits = self.winning[block * _BLOCK // 8 : (block + 1) * _BLOCK // 8]
        return np.unpackbits(bits, bitorder="little").view(bool)

    def _losers(self, block: int, suspects: Bools, *, linked: bool) -> Ints:
        """Move each suspect on to its next move until one holds. `linked`: the links of its present move are noted."""
        if time.monotonic() > self._deadline:
            raise TimeoutError
        states = block * _BLOCK + np.flatnonzero(suspects)
        losers, links = [states[:0]], []
        while len(states):
            failed = []
            for chunk in _chunks(states, _PAIRS_A_CHUNK):
                offsets, targets = self._arena.successors(chunk, self._move[chunk].astype(np.int64))
                holds = _all_winning(offsets, targets, self.winning)
                failed.append(chunk[~holds])
                if not linked:
                    links.append(_group_links(chunk, holds, offsets, targets))
            states, linked = np.concatenate(failed), False
            self._move[states] += 1
            exhausted = self._move[states] == self._arena.moves
            losers.append(states[exhausted])
            states = states[~exhausted]
        if links:
            self._links[block].append(np.concatenate(links, axis=1))
        return np.concatenate(losers)


def _chunks(states: Ints, size: int) -> Iterator[Ints]:
    return (states[first : first + size] for first in range(0, len(states), size))


@kernel
def _queue(targets: Ints, marks: NDArray[np.uint8]) -> None:
    for target in targets:
        if target >= 0 and marks[target] == _UNSEEN:
            marks[target] = _QUEUED


@kernel
def _all_winning(offsets: Ints, targets: Ints, winning: Bits) -> Bools:
    holds = np.empty(len(offsets) - 1, np.bool_)
    for row in range(len(holds)):
        good = 1
        for edge in range(offsets[row], offsets[row + 1]):
            target = targets[edge]
            good &= (winning[target >> 3] >> (target & 7)) if target >= 0 else target == WON
        holds[row] = good
    return holds


@kernel
def _group_links(states: Ints, holds: Bools, offsets: Ints, targets: Ints) -> Links:
    """Shape (2, links). A small table of the latest links drops most repeats; the rest only cost memory."""
    links = np.empty((2, len(targets)), np.int32)
    latest = np.full(1021, -1, np.int64)
    count = 0
    for row in range(len(states)):
        source = states[row] // _GROUP
        for edge in range(offsets[row], offsets[row + 1] if holds[row] else 0):
            target = targets[edge] // _GROUP
            if target >= 0 and latest[target % 1021] != (source << 32) + target:
                latest[target % 1021] = (source << 32) + target
                links[0, count], links[1, count] = source, target
                count += 1
    return links[:, :count]
