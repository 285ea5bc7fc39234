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
from saferl.rollout.lattice import Lattice
from saferl.shield.grid.angles import MAX_ANGLE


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
