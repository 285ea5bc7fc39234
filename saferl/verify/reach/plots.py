"""The cells of a proof, or of an attempt at one, against sampled trajectories."""

from typing import TYPE_CHECKING

import numpy as np

from saferl.core.arrays import Floats
from saferl.core.counterexample import Counterexample
from saferl.core.plotting import NEUTRAL, SAFE, UNDECIDED, UNSAFE, new_figure, plain
from saferl.core.traces import Traces
from saferl.envs.model import ModelGraph
from saferl.verify.reach.closure import Closure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_POINTS = 1_500_000
_PIXELS = 140
_TRAJECTORIES = 25


def plot_invariant(
    model: ModelGraph, sampled: Traces, closure: Closure | None, counterexample: Counterexample | None = None
) -> "Figure":
    """One panel for each two state variables. The cells are projected, so a panel shows their shadow."""
    names = model.state_names
    pairs = [(names[i], names[min(i + 1, len(names) - 1)]) for i in range(0, len(names), 2)]
    figure, panels = new_figure(1, len(pairs), size=(6.0, 4.8))
    points = _points_in_cells(closure) if closure and len(closure.invariant.cells) else None
    for panel, (across, up) in zip(panels, pairs, strict=True):
        rows = [names.index(across), names.index(up)]
        if points is not None and closure is not None:
            _shade(panel, points[rows], closed=closure.closed)
        for index in range(min(_TRAJECTORIES, len(sampled))):
            trace, label = sampled.episode(index), None if index else "sampled trajectories"
            panel.plot(trace[across], trace[up], color=NEUTRAL, lw=0.4, alpha=0.5, label=label)
        if closure is not None and closure.stuck is not None:
            panel.plot(*closure.stuck[rows], "X", color=UNSAFE, ms=10, label="where the proof got stuck")
        if counterexample is not None:
            path = np.array([counterexample.trace[name][: counterexample.violation_step + 1] for name in (across, up)])
            panel.plot(*path, "X-", color=UNSAFE, markevery=[-1], ms=9, label="counterexample")
        panel.set(xlabel=plain(across), ylabel=plain(up))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _points_in_cells(closure: Closure) -> Floats:
    invariant, generator = closure.invariant, np.random.default_rng(0)
    indices = invariant.cells.indices(generator.integers(len(invariant.cells), size=_POINTS))
    return np.asarray(invariant.lattice.inverse @ (indices + generator.random(indices.shape)))


def _shade(panel: "Axes", points: Floats, *, closed: bool) -> None:
    from matplotlib.colors import ListedColormap

    counts, across, up = np.histogram2d(points[0], points[1], _PIXELS)
    colour = SAFE if closed else UNDECIDED
    panel.pcolormesh(across, up, np.ma.masked_equal(counts.T, 0), cmap=ListedColormap([colour]), alpha=0.35)
    panel.fill([], [], color=colour, alpha=0.35, label="cells to which the loop returns" if closed else "cells so far")
    panel.use_sticky_edges = False
