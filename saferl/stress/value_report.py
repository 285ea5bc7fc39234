"""Policy-value verification as a part of a stress result."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from saferl.core.device import choose_device
from saferl.core.errors import SafeRLError
from saferl.core.plotting import SAFE, UNDECIDED, UNSAFE, new_figure, plain
from saferl.core.result import Result
from saferl.stress.adversary import Adversary, NetworkAdversary
from saferl.stress.settings import ValueSettings
from saferl.stress.value import OUTCOMES, Regions, ValueNetwork, make_section, verify_value

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PIXELS = 500


def with_value(result: Result, adversary: Adversary | None, settings: ValueSettings, device: str) -> Result:
    """The verdict stays that of the search."""
    import pandas as pd

    if not isinstance(adversary, NetworkAdversary):
        raise SafeRLError("stress.value needs the critics of an adversary that stress=sac has trained.")
    network = ValueNetwork(adversary, settings.statistic, choose_device(device))
    section = make_section(adversary, settings)
    regions = verify_value(network, section, settings)
    condition = " <= ".join(
        part if isinstance(part, str) else f"{part:g}"
        for part in (settings.low, f"{settings.statistic} value", settings.high)
        if part is not None
    )
    shares = ", ".join(f"{outcome} on {share:.1%}" for outcome, share in regions.shares.items())
    origin = ", ".join(f"{name} = {value:g}" for name, value in zip(adversary.inputs, section.origin, strict=True))
    note = (
        f"Policy-value verification speaks of the adversary's learned value, not of the system, and is no part of the "
        f"verdict. Its section has {section.box.describe(section.names)}, and the origin {origin}."
    )
    ends = {"low": section.box.at(regions.low), "high": section.box.at(regions.high)}
    cells = {f"{name}_{end}": at[:, axis] for axis, name in enumerate(section.names) for end, at in ends.items()}
    figures = {"value": partial(_draw, network, regions, condition)} if len(section.names) <= 2 else {}
    return replace(
        result,
        summary=f"{result.summary} Of the learned value, not of the system: {condition} is {shares} of the section.",
        metrics={**result.metrics, **{f"value/{outcome}": share for outcome, share in regions.shares.items()}},
        tables={**result.tables, "value_cells": pd.DataFrame(cells | {"outcome": np.take(OUTCOMES, regions.outcomes)})},
        figures={**result.figures, **figures},
        assumptions=[*result.assumptions, note],
    )


def _draw(network: ValueNetwork, regions: Regions, condition: str) -> "Figure":
    from matplotlib.collections import PolyCollection
    from matplotlib.patches import Patch

    section, flat = regions.section, len(regions.section.names) == 1
    figure, (left, right) = new_figure(1, 2, size=(5.5, 4.8))
    grid = np.meshgrid(*np.linspace(section.box.low, section.box.high, _PIXELS).T)
    values = network(section.origin + np.stack(grid, axis=-1).reshape(-1, len(grid)) @ section.basis)
    low, high = section.box.at(regions.low), section.box.at(regions.high)
    if flat:
        left.plot(grid[0], values)
        right.set_yticks([])
        low, high = np.insert(low, 1, 0, axis=1), np.insert(high, 1, 1, axis=1)
    else:
        figure.colorbar(left.pcolormesh(*grid, values.reshape(grid[0].shape), rasterized=True))
    corners = np.where(np.array([[0, 0], [1, 0], [1, 1], [0, 1]], bool), high[:, None], low[:, None])
    colours = np.array([SAFE, UNSAFE, UNDECIDED])
    cells = PolyCollection(list(corners), facecolors=colours[regions.outcomes], edgecolors="white")
    cells.set_linewidth((0.3 * ((regions.high - regions.low).min(axis=1) > 0.01)).tolist())
    right.add_collection(cells)
    right.set(xlim=(low[:, 0].min(), high[:, 0].max()), ylim=(low[:, 1].min(), high[:, 1].max()), title=condition)
    labels = [f"{outcome} {share:.1%}" for outcome, share in regions.shares.items()]
    figure.legend(
        [Patch(color=colour) for colour in colours], labels, loc="outside lower right", ncols=3, frameon=False
    )
    left.set_title(f"{network.statistic} value")
    for panel in (left, right):
        panel.set(xlabel=plain(section.names[0]), ylabel="" if flat else plain(section.names[1]))
    figure.suptitle("The adversary's learned value, not the system")
    return figure
