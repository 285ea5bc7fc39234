"""Where each move takes each cell, and what the formula's atoms may be on the way.

Cells are enclosed a block at a time. An affine form of a block holds for every part of it, so it gives a cell's image
at the cost of a few products, and loses only what is not linear across the block.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from saferl.bounds import affine
from saferl.bounds.affine import Affine
from saferl.bounds.graph import enclose_all
from saferl.bounds.rounding import FLOAT64
from saferl.core.arrays import Floats, Ints
from saferl.core.expr import Op
from saferl.core.program import Program
from saferl.rollout.proof_problem import Problem
from saferl.shield.grid.grid import Grid
from saferl.shield.grid.moves import Options

#: A form is these four numbers, then a slope for each axis. In the cell that lies `offsets` from its block's first,
#: the value is within REACH of CENTER + slopes @ offsets, and between LOW and HIGH.
CENTER, REACH, LOW, HIGH, SLOPES = range(5)
_BLOCKS_A_CHUNK = 4096
# How deep margins follow `&`, `|` and `~`, and the margin of what is certain: large, so that it yields to an open gap.
_MARGIN_DEPTH, _CERTAIN = 10, 2.0**20


class Images(NamedTuple):
    #: The cells along each side of a block.
    width: int
    #: By block, move and axis: a form of the index at the end of the move.
    ends: Floats
    #: By block, prefix, and the end flag followed by the atoms: a form that is positive for true, negative for false.
    margins: Floats
    #: By move and step: the prefix that this step completes.
    prefixes: Ints


def bytes_a_block(problem: Problem, sequences: Ints) -> int:
    dimensions = len(problem.state_names)
    forms = len(sequences) * dimensions + len(_number_prefixes(sequences)) * (1 + len(problem.automaton.atoms))
    return 8 * forms * (SLOPES + dimensions)


def enclose_moves(problem: Problem, grid: Grid, options: Options, sequences: Ints, width: int) -> Images:
    size, numbers = grid.dimensions, _number_prefixes(sequences)
    corners = width * np.indices((grid.sides // width).tolist()).reshape(size, -1)
    ends = np.empty((corners.shape[1], len(sequences), size, SLOPES + size))
    margins = np.empty((corners.shape[1], len(numbers), 1 + len(problem.automaton.atoms), SLOPES + size))
    for first in range(0, corners.shape[1], _BLOCKS_A_CHUNK):
        chunk = slice(first, first + _BLOCKS_A_CHUNK)
        count = len(ends[chunk])
        # The states along the latest prefix. Prefixes come in the order of a depth-first search.
        path, move = [grid.blocks(corners[:, chunk], width).rows()], 0
        with np.errstate(all="ignore"):
            for prefix, number in numbers.items():
                state, truths = _step(problem, grid, path[len(prefix) - 1], options, prefix[-1])
                path[len(prefix) :] = [state]
                margins[chunk, number] = _forms(affine.stack(truths, size, count), width)
                if len(prefix) == sequences.shape[1]:
                    ends[chunk, move] = _forms(grid.indices_of(affine.stack(state, size, count)), width)
                    move += 1
    for axis in np.flatnonzero(grid.still):
        # The same value is located in the same cell. With rounding margins it would seem to wander off the grid.
        ends[:, :, axis] = [0, 0, -np.inf, np.inf, *np.eye(size)[axis]]
        ends[:, :, axis, CENTER] = corners[axis, :, None] + 0.5
    steps = range(1, sequences.shape[1] + 1)
    prefixes = [[numbers[tuple(sequence[:step])] for step in steps] for sequence in sequences.tolist()]
    return Images(width, ends, margins, np.array(prefixes, np.int64))


def _number_prefixes(sequences: Ints) -> dict[tuple[int, ...], int]:
    prefixes = sorted({tuple(row[: step + 1]) for row in sequences.tolist() for step in range(len(row))})
    return {prefix: number for number, prefix in enumerate(prefixes)}


def _step(
    problem: Problem, grid: Grid, state: Sequence[Affine], options: Options, option: int
) -> tuple[list[Affine], list[Affine]]:
    """The next state, and the margins of the end flag and of the atoms."""
    # The real angle may have made many turns, and then every sum that holds it is rounded more coarsely.
    blurred = [
        affine.add(row, affine.interval(-blur, blur)) if angle else row
        for row, angle, blur in zip(state, grid.angles, grid.blur, strict=True)
    ]
    action = map(affine.interval, options.low[option], options.high[option])
    noise = [affine.interval(-size, size) for size in problem.step_noise.values()]
    # Nothing reads the position: formulas with a clock are refused, and the time limit is left out.
    values = enclose_all(problem.step, [*blurred, *action, affine.constant(np.nan), *noise])
    outputs = problem.step.outputs
    margins = [_margin(problem.step, values, output) for output in outputs[len(state) :]]
    return [values[output] for output in outputs[: len(state)]], margins


def _margin(program: Program, values: Sequence[Affine], position: int, depth: int = _MARGIN_DEPTH) -> Affine:
    """Positive only where the value is not 0, and negative only where it is.

    A comparison that is open on a block may still be decided in most of its cells, by the gap between its sides.
    """
    op, args, _ = program.instructions[position]
    truth = values[position]
    sign = affine.constant(_CERTAIN * affine.is_true(truth) - _CERTAIN * affine.is_false(truth))
    if not depth or sign.center.all():
        return sign
    inner = partial(_margin, program, values, depth=depth - 1)
    if op in (Op.LT, Op.LE):
        margin = affine.subtract(values[args[1]], values[args[0]])
    elif op is Op.NOT or (op is Op.EQ and affine.is_false(values[args[1]]).all()):
        margin = affine.negate(inner(args[0]))
    elif op in (Op.MIN, Op.MAX) and all((values[arg].low >= 0).all() for arg in args):
        margin = (affine.minimum if op is Op.MIN else affine.maximum)(*map(inner, args))
    else:
        return sign
    return affine.where(sign, sign, margin)


def _forms(value: Affine, width: int) -> Floats:
    """Shape (blocks, rows, form)."""
    slopes = np.asarray(value.generators) * (2 / width)
    center = value.center - slopes.sum(axis=0) * ((width - 1) / 2)
    reach = value.radius + value.spread / width + FLOAT64 * value.magnitude
    return np.stack([center, reach, value.low, value.high, *slopes]).T
