"""A bounded grid over a model's states, which closes into a ring along each angle."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from saferl.bounds import affine
from saferl.bounds.affine import Affine
from saferl.bounds.rounding import FLOAT64
from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.box import Box
from saferl.core.expr import Op
from saferl.rollout.lattice import Lattice, suggested_coordinates
from saferl.rollout.problem import Problem
from saferl.shield.angles import MAX_ANGLE, TURN, is_angle

_SAMPLES = 4096
_MAX_WEIGHT = 4.0


@dataclass(frozen=True, eq=False)
class Grid:
    """A state's indices are `floor(matrix @ state) - first`. Cells are numbered in row-major order."""

    matrix: Floats
    first: Ints
    #: The cells along each axis.
    sides: Ints
    #: Which state variables are angles, and which axes follow them.
    angles: Bools
    rings: Bools
    #: The axes of variables that never change, such as the place of a goal.
    still: Bools

    def __str__(self) -> str:
        return " x ".join(map(str, self.sides))

    @property
    def dimensions(self) -> int:
        return len(self.first)

    @property
    def size(self) -> int:
        return math.prod(self.sides.tolist())

    @cached_property
    def blur(self) -> Floats:
        """For each variable: how far outside a cell a state may lie that `locate` puts into it."""
        inverse = np.abs(Lattice(self.matrix).inverse)
        largest = np.where(self.angles, MAX_ANGLE, inverse @ (np.abs(self.first) + self.sides))
        return np.asarray(FLOAT64 * inverse @ np.abs(self.matrix) @ largest)

    def locate(self, states: Floats) -> Ints:
        """The cell of each column, or -1."""
        with np.errstate(invalid="ignore"):
            indices = np.floor(self.matrix @ states) - self.first[:, None]
            indices[self.rings] %= self.sides[self.rings, None]
        inside = ((indices >= 0) & (indices < self.sides[:, None])).all(axis=0)
        inside &= (np.abs(states[self.angles]) <= MAX_ANGLE).all(axis=0)
        return np.where(inside, self.cells(np.where(inside, indices, 0).astype(np.int64)), -1)

    def cells(self, indices: Ints) -> Ints:
        return np.asarray(np.ravel_multi_index(tuple(indices), self.sides.tolist(), mode="wrap"))

    def blocks(self, indices: Ints, width: int) -> Affine:
        """The states of the cubes of `width` cells a side that begin at these indices, over one symbol an axis."""
        cells = Lattice(self.matrix).states(indices + self.first[:, None], self.dimensions)
        halves = np.asarray(cells.generators)
        center = cells.center + (width - 1) * halves.sum(axis=0)
        return affine.linear_form(center, width * halves, width * cells.radius + self.blur[:, None])

    def indices_of(self, states: Affine) -> Affine:
        """Encloses what `locate` rounds down, less `first`, before it closes the rings."""
        size, first = np.abs(self.matrix), self.first[:, None]
        margin = size @ (self.blur[:, None] + FLOAT64 * states.magnitude) + FLOAT64 * np.abs(first)
        middle, half = self.matrix @ (states.low + states.high) / 2 - first, size @ (states.high - states.low) / 2
        center, generators = self.matrix @ states.center - first, self.matrix @ np.asarray(states.generators)
        return affine.linear_form(
            center, generators, size @ states.radius + margin, middle - half - margin, middle + half + margin
        )

    def covering(self, box: Box) -> Ints | None:
        """Shape (axes, cells): indices that hold the box, or None if the grid does not. They may go round a ring."""
        image = self.indices_of(affine.box(box.low[:, None], box.high[:, None], self.dimensions))
        low, high = np.floor([image.low[:, 0], image.high[:, 0]]).astype(np.int64)
        if np.any(~self.rings & ((low < 0) | (high >= self.sides))):
            return None
        counts = np.minimum(high - low + 1, 2 * self.sides)
        return np.asarray(np.indices(tuple(counts)).reshape(self.dimensions, math.prod(counts)) + low[:, None])


class Layout:
    """Grids of any fineness over the model's domain and the start box."""

    def __init__(self, problem: Problem, start: Box, actions: Floats) -> None:
        """`actions`, of shape (actions, components), show how fast the state can move."""
        model, step = problem.model, problem.step
        self._box = box = Box(np.minimum(model.domain.low, start.low), np.maximum(model.domain.high, start.high))
        self._directions = suggested_coordinates(model, for_shield=True)
        used, variables = self._directions != 0, range(len(box.low))
        alone = used & (used.sum(axis=0) == 1) & (used.sum(axis=1, keepdims=True) == 1)
        self._angles = alone.any(axis=0) & (box.radius > TURN / 4) & [is_angle(problem, row) for row in variables]
        self._rings = alone[:, self._angles].any(axis=1)
        unchanged = [step.instructions[step.outputs[row]] == (Op.VAR, (), row) for row in variables]
        self._still = alone[:, unchanged].any(axis=1)
        # Along a slanted axis the far corners of the domain are left out, but never those of the start.
        reach = np.abs(self._directions @ (start.center - box.center)) + np.abs(self._directions) @ start.radius
        self._extents = 2 * np.maximum(np.linalg.norm(self._directions * box.radius, axis=1), reach).clip(min=1e-6)
        self._weights = self._weigh(problem, actions)

    def grid(self, cells: float, multiple: int) -> Grid:
        """With about so many cells, and a multiple of `multiple` along each axis."""
        ideal = self._weights * (cells / self._weights.prod()) ** (1 / len(self._weights))
        sides = multiple * np.maximum(np.rint(ideal / multiple), math.ceil(4 / multiple)).astype(np.int64)
        # The spare cells hold states that are clipped to the edge of the domain.
        matrix = self._directions * ((sides - 2) / self._extents)[:, None]
        matrix[self._rings] = (matrix[self._rings] != 0) * sides[self._rings, None] / TURN
        first = np.rint(matrix @ self._box.center - sides / 2).astype(np.int64)
        return Grid(matrix, first, sides, self._angles, self._rings, self._still)

    def _weigh(self, problem: Problem, actions: Floats) -> Floats:
        """Slow coordinates get more cells: the game sees progress only if a move leaves its cell."""
        generator, size = np.random.default_rng(0), len(self._extents)
        states = self._box.at(generator.random((_SAMPLES, size))).T
        rest = np.zeros((1 + len(problem.step_noise), _SAMPLES))
        after = problem.step(np.vstack([states, generator.choice(actions, _SAMPLES).T, rest]))[:size]
        speeds = np.nan_to_num(np.abs(self._directions @ (after - states)), posinf=0).mean(axis=1) / self._extents
        # The root is a compromise with fast coordinates, whose errors grow fastest.
        weights = np.cbrt(max(speeds.max(), 1e-9) / np.maximum(speeds, 1e-9))
        return np.where(self._still, 1.0, np.clip(weights, 1.0, _MAX_WEIGHT))
