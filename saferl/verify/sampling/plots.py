"""Pictures of the state space."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from saferl.core.box import Box
from saferl.core.plotting import SAFE, SERIES, UNDECIDED, UNSAFE, new_figure, plain
from saferl.core.result import Verdict
from saferl.envs.model import ModelGraph
from saferl.verify.regions import Finding, Region
from saferl.verify.sampling.sampled_map import GridMap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

_NO_VIOLATION = "#EAF4F0"
_LOOKS = {Verdict.PROVED: (SAFE, "o"), Verdict.VIOLATED: ("#9B2D00", "X"), Verdict.UNKNOWN: (UNDECIDED, "s")}


def plot_maps(maps: Mapping[str, GridMap], model: ModelGraph, region: Region, horizon: int | None) -> "Figure":
    """The agents side by side, unsafe points shaded by how soon they fail."""
    figure, panels = new_figure(1, len(maps), size=(5.6, 4.6))
    latest = max(1, *(int(sampled.violation_steps.max()) for sampled in maps.values()))
    for panel, (name, sampled) in zip(panels, maps.items(), strict=True):
        mesh = _draw_map(panel, sampled, model, latest)
        draw_box(panel, region.box, sampled.grid.axes, "black", label=region.label)
        panel.set_title(plain(f"{name}: {np.nanmean(sampled.violation_rate > 0):.1%} unsafe{_within(horizon)}"))
    _finish(figure, panels, mesh)
    return figure


def plot_verdicts(sampled: GridMap, findings: Sequence[Finding], model: ModelGraph, horizon: int | None) -> "Figure":
    figure, (panel,) = new_figure(size=(7.2, 5.4))
    mesh = _draw_map(panel, sampled, model, max(1, int(sampled.violation_steps.max())))
    axes = sampled.grid.axes
    for verdict, (colour, marker) in _LOOKS.items():
        boxes = [finding.region.box for finding in findings if finding.verdict is verdict]
        for box in boxes:
            draw_box(panel, box, axes, colour)
        if boxes:
            across, up = np.array([box.center for box in boxes]).T[list(axes)]
            label = f"{verdict} ({len(boxes)})"
            panel.scatter(across, up, s=55, c=colour, marker=marker, edgecolors="white", zorder=3, label=label)
    main = findings[0].region
    corner = main.box.center[axes[0]], main.box.high[axes[1]]
    panel.annotate(main.label, corner, xytext=(0, 6), textcoords="offset points", ha="center", fontsize=9)
    panel.set_title(f"Verdicts on boxes, over the sampled map{_within(horizon)}")
    _finish(figure, [panel], mesh)
    return figure


def plot_margins(curves: "DataFrame") -> "Figure":
    figure, (panel,) = new_figure(size=(6.4, 4.2))
    for colour, (name, rows) in zip(cycle(SERIES), curves.groupby("agent", sort=False)):
        panel.plot(rows["margin"], rows["violation_probability"], "o-", color=colour, label=plain(str(name)))
    panel.set(
        xlabel="margin of the start state (0 = on the boundary, 1 = the widest on the grid)",
        ylabel="share of episodes that violate the formula",
        ylim=(-0.03, 1.03),
        title="Margin against violation probability",
    )
    if len(curves):
        panel.legend(frameon=False)
    return figure


def draw_box(panel: "Axes", box: Box, axes: tuple[int, int], colour: str, label: str | None = None) -> None:
    from matplotlib.patches import Rectangle

    (left, bottom), (width, height) = box.low[list(axes)], 2 * box.radius[list(axes)]
    panel.add_patch(Rectangle((left, bottom), width, height, fill=False, color=colour, lw=1.5, zorder=2, label=label))


def _draw_map(panel: "Axes", sampled: GridMap, model: ModelGraph, latest: int) -> Any:
    from matplotlib.colors import LinearSegmentedColormap

    grid = sampled.grid
    steps = np.ma.masked_less(sampled.violation_steps, 0).min(axis=1).reshape(grid.shape).T
    safe = np.ma.masked_where(sampled.violation_rate != 0, np.zeros(len(grid.points))).reshape(grid.shape).T
    panel.pcolormesh(*grid.ticks, safe, cmap=LinearSegmentedColormap.from_list("safe", [_NO_VIOLATION] * 2))
    shades = LinearSegmentedColormap.from_list("unsafe", [UNSAFE, "#FBD9BF"])
    panel.set(xlabel=plain(model.state_names[grid.axes[0]]), ylabel=plain(model.state_names[grid.axes[1]]))
    return panel.pcolormesh(*grid.ticks, steps, cmap=shades, vmin=0, vmax=latest)


def _finish(figure: "Figure", panels: Sequence["Axes"], mesh: Any) -> None:
    from matplotlib.patches import Patch

    figure.colorbar(mesh, ax=list(panels), label="step of the first violation")
    safe = Patch(facecolor=_NO_VIOLATION, edgecolor="grey", label="no violation sampled")
    handles = [safe, *panels[0].get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)


def _within(horizon: int | None) -> str:
    return "" if horizon is None else f" ({horizon} step{'s' * (horizon != 1)})"
