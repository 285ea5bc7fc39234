"""A grid of cells over the state space, in coordinates of the model's choice."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from saferl.bounds import affine
from saferl.bounds.affine import Affine
from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.box import Box
from saferl.core.errors import SafeRLError, require
from saferl.core.expr import as_expr, var
from saferl.core.program import Program
from saferl.envs.model import ModelGraph

# `inverse @ matrix` may be this far from the identity. Cells are widened by far more.
_INVERSE_ERROR = 1e-11


@dataclass(frozen=True, eq=False)
class Lattice:
    """Cell `i` holds the states with `i <= matrix @ state <= i + 1`, row by row. Indices have shape (rows, cells)."""

    matrix: Floats

    @cached_property
    def inverse(self) -> Floats:
        inverse = np.linalg.pinv(self.matrix)
        # Rows are scaled by the size of the states that they meet, so that units do not matter.
        scale = np.abs(inverse).sum(axis=1)
        with np.errstate(all="ignore"):
            error = np.abs(inverse @ self.matrix - np.eye(len(inverse))) @ scale / scale
            error += 1e-15 * np.abs(inverse) @ np.abs(self.matrix) @ scale / scale
        require(bool(np.all(error < _INVERSE_ERROR)), "The grid's coordinates are not independent of each other.")
        return np.asarray(inverse, np.float64)

    def states(self, indices: Ints, symbols: int) -> Affine:
        """Encloses each cell, over one symbol a coordinate."""
        size, count = indices.shape
        generators = np.zeros((symbols, size, count))
        generators[:size] = self.inverse.T[:, :, None] / 2
        margin = 4 * _INVERSE_ERROR * np.abs(self.inverse).sum(axis=1)[:, None] * (np.abs(indices).max(axis=0) + 1)
        return affine.linear_form(self.inverse @ (indices + 0.5), generators, margin)

    def cover(self, states: Affine, limit: int, padding: float = 0.0) -> tuple[Ints, Ints, Bools]:
        """The first and last index of the cells that hold each set, and whether all of them lie within ±`limit`."""
        absolute = np.abs(self.matrix)
        with np.errstate(all="ignore"):
            center = self.matrix @ states.center
            reach = np.abs(self.matrix @ np.asarray(states.generators)).sum(axis=0) + absolute @ states.radius
            # The interval can be the tighter of the two, as after a clip.
            middle, half = self.matrix @ (states.low + states.high) / 2, absolute @ (states.high - states.low) / 2
            margin = 1e-12 * (absolute @ states.magnitude) + padding
            low = np.floor(np.maximum(center - reach, middle - half) - margin)
            high = np.floor(np.minimum(center + reach, middle + half) + margin)
            inside = np.all((np.abs(low) < limit) & (np.abs(high) < limit), axis=0)
        return np.where(inside, low, 0).astype(np.int64), np.where(inside, high, 0).astype(np.int64), inside


def suggested_coordinates(model: ModelGraph) -> Floats:
    """The linear part of `Model.coordinates`, with one row a coordinate."""
    size = len(model.state_names)
    try:
        rows = [as_expr(row) for row in model.source.coordinates(tuple(map(var, model.state_names)))]
        values = Program(model.state_names, rows)(np.hstack([np.eye(size), np.zeros((size, 1))]))
        matrix = np.asarray(values[:, :size] - values[:, size:])
        if matrix.shape != (size, size) or np.linalg.matrix_rank(matrix) < size:
            raise ValueError(f"they must be {size} independent linear combinations of the state")
    except Exception as error:
        raise SafeRLError(f"The model's coordinates cannot be used: {error}.") from error
    return matrix


def divide(box: Box, parts: Ints, symbols: int) -> Affine:
    """The boxes into which `parts[i]` equal cuts along each variable divide `box`. Neighbours share their faces."""
    indices = np.indices(tuple(parts.tolist())).reshape(len(parts), -1)
    low, high = (box.at((ends / parts[:, None]).T).T for ends in (indices, indices + 1))
    return affine.box(low, np.where(indices + 1 == parts[:, None], box.high[:, None], high), symbols)
