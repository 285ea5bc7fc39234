"""A slice through the winning region of a shield on a grid."""

from typing import TYPE_CHECKING

import numpy as np

from saferl.core.box import Box
from saferl.core.plotting import NEUTRAL, SAFE, new_figure, plain
from saferl.envs.model import ModelGraph
from saferl.shield.grid.shield import GridShield

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS = 200


def plot_region(shield: GridShield, model: ModelGraph, start: Box) -> "Figure":
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch, Rectangle

    names = model.source.view or model.state_names[:2]
    shown = [model.index(name, "The model's view") for name in names]
    low, high = np.minimum(model.domain.low, start.low)[shown], np.maximum(model.domain.high, start.high)[shown]
    points = np.meshgrid(*np.linspace(low, high, _POINTS).T)
    states = np.repeat(start.center[:, None], points[0].size, axis=1)
    states[shown] = np.reshape(points, (len(shown), -1))
    corner, size = start.low[shown], 2 * start.radius[shown]

    figure, (axes,) = new_figure()
    if len(shown) == 1:
        low, high, corner, size = np.append(low, 0), np.append(high, 1), np.append(corner, 0), np.append(size, 1)
        axes.set_yticks([])
    axes.imshow(
        shield.wins(states).reshape(-1, _POINTS), ListedColormap(["white", SAFE]), aspect="auto", alpha=0.45,
        vmin=0, vmax=1, origin="lower", extent=(low[0], high[0], low[1], high[1]), interpolation="nearest",
    )  # fmt: skip
    box = axes.add_patch(Rectangle((corner[0], corner[1]), *size, fill=False, color=NEUTRAL, lw=2, label="start"))
    others = ", others at the centre of the start" * (len(shown) < len(model.state_names))
    axes.set(title=f"Winning region{others}", **dict(zip(("xlabel", "ylabel"), map(plain, names), strict=False)))
    figure.legend(handles=[Patch(color=SAFE, alpha=0.45, label="winning"), box], loc="outside lower center", ncols=2)
    return figure
