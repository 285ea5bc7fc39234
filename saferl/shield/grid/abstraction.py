"""The arena of the safety game on a grid. Every real run follows one of its plays, so a winning strategy is safe."""

import math
from typing import NamedTuple

import numpy as np

from saferl.bounds import affine
from saferl.bounds.modes import SETTLED
from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.errors import require
from saferl.core.jit import kernel
from saferl.core.traces import offsets_of
from saferl.finite.game import LOST, WON
from saferl.rollout.proof_problem import Problem
from saferl.shield.follower import MAX_ENTRIES, Follower
from saferl.shield.grid.grid import Grid
from saferl.shield.grid.images import CENTER, HIGH, LOW, REACH, SLOPES, Images

# A move with more successors counts as lost. It would be slow to check, and is all but sure to lose.
_MAX_SUCCESSORS = 2048
_FALSE, _TRUE, _EITHER = range(3)


class ModeTable(NamedTuple):
    """Sets of the follower's open states. Each of the first rows is the set of one state, in the follower's order."""

    #: By row, and by the truths of the end flag and the atoms as digits to base 3: the next row, LOST or WON.
    following: Ints
    #: Row `i` holds the states `members[offsets[i]:offsets[i + 1]]`.
    offsets: Ints
    members: Ints


def tabulate_modes(problem: Problem, follower: Follower, steps: int) -> ModeTable:
    """For up to `steps` steps from a single state."""
    modes, digits = problem.modes, 1 + len(problem.automaton.atoms)
    rows = {modes.mode_of(frozenset([state])): row for row, state in enumerate(follower.open_states)}
    table: list[list[int]] = []
    for _ in range(steps):
        require(
            len(rows) * 3**digits <= MAX_ENTRIES,
            f"{problem.formula.text} has too many cases for a grid. Shorten its windows, use fewer atoms (join "
            "comparisons with min and max), or use shield=predictive.",
        )
        ended, *truths = np.indices((3,) * digits).reshape(digits, -1)
        atoms = [affine.interval(1.0 * (truth == _TRUE), 1.0 * (truth != _FALSE)) for truth in truths]
        for mode in list(rows)[len(table) :]:
            after, bad, unfinished = modes.read(np.full(len(ended), mode), atoms)
            lost, won = bad | (unfinished & (ended != _FALSE)), (after == SETTLED) | (ended == _TRUE)
            cases = zip(after.tolist(), lost, won, strict=True)
            table.append(
                [LOST if fails else WON if over else rows.setdefault(to, len(rows)) for to, fails, over in cases]
            )
    members = [sorted({follower.index_of[state] for state in modes.states[mode]}) for mode in rows]
    return ModeTable(np.array(table, np.int64), offsets_of(np.array([*map(len, members)])), np.concatenate(members))


class Abstraction:
    """A node is `index * grid.size + cell`, for the index of an open state of the follower."""

    def __init__(self, grid: Grid, sequences: Ints, images: Images, modes: ModeTable, open_states: int) -> None:
        self.grid, self.sequences, self.images, self.modes = grid, sequences, images, modes
        self.size, self.moves = open_states * grid.size, len(sequences)

    def successors(self, states: Ints, moves: Ints) -> tuple[Ints, Ints]:
        grid, (following, offsets, members) = self.grid, self.modes
        rows, ranges = _outcomes(states, moves, grid.sides, grid.rings, *self.images, following)
        return _list_nodes(rows, ranges, grid.sides, offsets, members)


@kernel
def _outcomes(
    nodes: Ints, moves: Ints, sides: Ints, rings: Bools,
    width: int, ends: Floats, margins: Floats, prefixes: Ints, following: Ints,
) -> tuple[Ints, Ints]:  # fmt: skip
    """For each pair: a row of the modes, LOST or WON; and along each axis the first index reached and how many."""
    size = len(rings)
    rows, ranges, offsets = np.empty(len(nodes), np.int64), np.empty((len(nodes), size, 2), np.int64), np.empty(size)
    block = index = 0
    for pair in range(len(nodes)):
        if pair == 0 or nodes[pair] != nodes[pair - 1]:
            index, block, stride = nodes[pair], 0, 1
            for axis in range(size - 1, -1, -1):
                block += index % sides[axis] // width * stride
                offsets[axis] = index % width
                index, stride = index // sides[axis], stride * (sides[axis] // width)
        row, move = index, moves[pair]
        for step in range(prefixes.shape[1]):
            prefix, truths = prefixes[move, step], 0
            for atom in range(margins.shape[2]):
                center, reach = margins[block, prefix, atom, CENTER], margins[block, prefix, atom, REACH]
                for axis in range(size):
                    center += margins[block, prefix, atom, SLOPES + axis] * offsets[axis]
                truths = 3 * truths + (_TRUE if center > reach else _FALSE if center < -reach else _EITHER)
            row = following[row, truths]
            if row < 0:
                break
        for axis in range(size if row >= 0 else 0):
            center, reach = ends[block, move, axis, CENTER], ends[block, move, axis, REACH]
            for other in range(size):
                center += ends[block, move, axis, SLOPES + other] * offsets[other]
            # NumPy's maximum and minimum pass a NaN on, which then fails the test.
            low = np.maximum(center - reach, ends[block, move, axis, LOW])
            high = np.minimum(center + reach, ends[block, move, axis, HIGH])
            side = sides[axis]
            spare = side if rings[axis] else 0
            if not -spare <= low <= high < side + spare:
                row = LOST
                break
            first = math.floor(low)
            ranges[pair, axis, 0] = first + side if first < 0 else first - side if first >= side else first
            ranges[pair, axis, 1] = min(math.floor(high) - first + 1, side)
        rows[pair] = row
    return rows, ranges


@kernel
def _list_nodes(rows: Ints, ranges: Ints, sides: Ints, starts: Ints, members: Ints) -> tuple[Ints, Ints]:
    offsets = np.zeros(len(rows) + 1, np.int64)
    for pair in range(len(rows)):
        count = 1
        if rows[pair] >= 0:
            count = starts[rows[pair] + 1] - starts[rows[pair]]
            for axis in range(ranges.shape[1]):
                count *= ranges[pair, axis, 1]
            if count > _MAX_SUCCESSORS:
                rows[pair], count = LOST, 1
        offsets[pair + 1] = offsets[pair] + count
    targets = np.empty(offsets[-1], np.int64)
    for pair in range(len(rows)):
        row, at = rows[pair], offsets[pair]
        if row < 0:
            targets[at] = row
            continue
        filled = starts[row + 1] - starts[row]
        for member in range(filled):
            targets[at + member] = members[starts[row] + member]
        # Each axis multiplies the list. Its first copy is written last, since the others are made from it.
        for axis in range(ranges.shape[1]):
            side = sides[axis]
            for copy in range(ranges[pair, axis, 1] - 1, -1, -1):
                index = ranges[pair, axis, 0] + copy
                index -= side if index >= side else 0
                for entry in range(at, at + filled):
                    targets[entry + copy * filled] = targets[entry] * side + index
            filled *= ranges[pair, axis, 1]
    return offsets, targets
