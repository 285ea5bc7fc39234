"""A state of the gridworld as an image."""

import numpy as np
from numpy.typing import NDArray

from saferl.core import plotting
from saferl.envs.finite.gridworld_model import GridworldModel

_FLOOR, _LINES, _WALL, _IN_VIEW = "#FFFFFF", "#D0D0D0", "#404040", "#F7D5BA"
_LARGEST_CELL, _SMALLEST_CELL, _SIDE = 48, 8, 768


def draw(model: GridworldModel, state: int) -> NDArray[np.uint8]:
    """Shape (height, width, 3). The agent is a disc, a goal a square, and a guard a triangle that points ahead."""
    rows = model.grid.rows
    size = max(_SMALLEST_CELL, min(_LARGEST_CELL, _SIDE // max(len(rows), len(rows[0]))))
    # From -1 to 1 across a cell.
    y, x = (np.indices((size, size)) + 0.5) * 2 / size - 1
    whole = np.ones((size, size), bool)
    agent, guards = model.pieces(state)
    shapes = [(cell, whole, _IN_VIEW) for pose in guards for cell in model.in_view(pose)]
    shapes += [(cell, whole, _WALL) for cell in model.grid.find("#")]
    shapes += [(cell, np.maximum(abs(x), abs(y)) < 0.8, plotting.SAFE) for cell in model.grid.find("G")]
    for cell, facing in guards:
        ahead, aside = ((-y, x), (y, x), (-x, y), (x, y))[facing]
        shapes.append((cell, (ahead > -0.65) & (2 * abs(aside) < 0.7 - ahead), plotting.UNSAFE))
    shapes.append((agent, x**2 + y**2 < 0.4, plotting.NEUTRAL))
    image = np.full((len(rows) * size, len(rows[0]) * size, 3), _rgb(_FLOOR), np.uint8)
    for (row, col), mask, colour in shapes:
        image[row * size : (row + 1) * size, col * size : (col + 1) * size][mask] = _rgb(colour)
    image[::size] = image[:, ::size] = image[-1] = image[:, -1] = _rgb(_LINES)
    return image


def _rgb(colour: str) -> list[int]:
    return list(bytes.fromhex(colour[1:]))
