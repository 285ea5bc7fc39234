"""The figures of a sweep."""

import math
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import cycle, product
from typing import TYPE_CHECKING, Any

import numpy as np

from saferl.core.intervals import t_interval
from saferl.core.plotting import NEUTRAL, SERIES, new_figure, plain
from saferl.core.result import Curve
from saferl.runner.output.record import RunRecord
from saferl.runner.output.saved import load_curves
from saferl.runner.sweep.tables import SEED, arm_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

_MAX_PANELS = 12
_MAX_LABELLED_CELLS = 64
_CURVE_POINTS = 100
#: The groups that can change a learning curve.
_TRAINING = ("env", "agent", "shield", "spec", "tuning", "experiment", "device")


def metric(arms: "DataFrame", axes: Sequence[str], name: str) -> "Figure":
    """A line for one axis, a heat map for two, and for more a heat map at each value of the others."""
    rows = arms[arms["metric"] == name]
    if len(axes) == 1:
        figure, (panel,) = new_figure(size=(5.5, 3.4))
        _line(panel, rows, axes[0])
        panel.set_ylabel(name)
        return figure
    parts: list[tuple[Any, DataFrame]] = list(rows.groupby(list(axes[2:]), sort=False)) if axes[2:] else [((), rows)]
    shown, columns = parts[:_MAX_PANELS], min(len(parts), 3)
    figure, panels = new_figure(math.ceil(len(shown) / columns), columns, size=(4.6, 3.4))
    ticks = [_ordered(arms[axis]) for axis in axes[:2]]
    for panel, (values, part) in zip(panels, shown, strict=False):
        _heat_map(panel, part, axes[:2], ticks, (rows["mean"].min(), rows["mean"].max()))
        panel.set_title(_label(axes[2:], values), fontsize="medium")
    for panel in panels[len(shown) :]:
        panel.set_visible(False)
    figure.colorbar(panels[0].collections[0], ax=panels)
    figure.suptitle(name + f" (the first {len(shown)} of {len(parts)} maps)" * (len(parts) > len(shown)))
    return figure


def learning_curves(jobs: Sequence[RunRecord], axes: Sequence[str]) -> dict[str, Callable[[], "Figure"]]:
    """Jobs that share their training count once."""
    axes = [axis for axis in axes if axis.partition(".")[0] in _TRAINING]
    trainings = {(_label(axes, arm_of(job, axes)), job.settings[SEED]): job for job in jobs if "agent" in job.stages}
    curves: dict[str, dict[str, list[Curve]]] = {}
    for (label, _), job in trainings.items():
        for name, curve in load_curves(job.folder, job.stages["agent"]).items():
            curves.setdefault(name, {}).setdefault(label, []).append(curve)
    return {f"curve/{name}": partial(_bands, name, arms) for name, arms in curves.items()}


def _line(panel: "Axes", rows: "DataFrame", axis: str) -> None:
    """Values that are no numbers have no order, so no line joins them."""
    ticks = _ordered(rows[axis])
    rows, numbers = rows.set_index(axis).loc[ticks], _numbers(ticks)
    places = numbers or list(range(len(ticks)))
    style = "o-" if numbers and axis != SEED else "o"
    panel.errorbar(places, rows["mean"], rows["upper"] - rows["mean"], fmt=style, color=NEUTRAL, capsize=4)
    if numbers and numbers[0] > 0 and numbers[-1] > 30 * numbers[0]:
        panel.set_xscale("log")
        panel.minorticks_off()
    if not numbers or len(ticks) <= 10:
        panel.set_xticks(places, map(_short, ticks))
    panel.margins(x=0.05 if numbers else 0.3)
    panel.set_xlabel(plain(axis))
    if (seeds := rows["n"].max()) > 1:
        panel.set_title(f"mean and 95% t-interval over up to {seeds} seeds", fontsize="medium")


def _heat_map(
    panel: "Axes", rows: "DataFrame", axes: Sequence[str], ticks: Sequence[list[str]], limits: tuple[float, float]
) -> None:
    means = np.full((len(ticks[1]), len(ticks[0])), np.nan)
    for across, up, mean, upper in rows[[*axes, "mean", "upper"]].itertuples(index=False):
        column, row = ticks[0].index(across), ticks[1].index(up)
        means[row, column] = mean
        if means.size <= _MAX_LABELLED_CELLS and math.isfinite(mean):
            text = f"{mean:.4g}" + f"\n±{upper - mean:.2g}" * math.isfinite(upper)
            backing = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 2}
            panel.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize="small", bbox=backing)
    low, high = limits if limits[0] < limits[1] else (limits[0] - 1, limits[0] + 1)
    panel.pcolormesh(means, vmin=low, vmax=high, edgecolors="white")
    for side, axis, values in zip((panel.xaxis, panel.yaxis), axes, ticks, strict=True):
        side.set_ticks(np.arange(len(values)) + 0.5, labels=map(_short, values))
        side.set_label_text(plain(axis))


def _bands(name: str, arms: Mapping[str, Sequence[Curve]]) -> "Figure":
    """Over the steps that all seeds of an arm reached, so that no mean is over the slower ones alone."""
    figure, (panel,) = new_figure(size=(6.5, 3.8))
    for (label, curves), (style, colour) in zip(arms.items(), cycle(product(("-", "--", ":"), SERIES))):
        first, last = max(curve.steps[0] for curve in curves), min(curve.steps[-1] for curve in curves)
        steps = np.linspace(first, last, _CURVE_POINTS if first < last else int(first == last))
        values = np.array([np.interp(steps, curve.steps, curve.values) for curve in curves])
        mean, lower, upper = np.reshape([t_interval(column) for column in values.T.tolist()], (-1, 3)).T
        legend = f"{label} ({len(curves)} seed{'s' * (len(curves) > 1)})".strip()
        panel.plot(steps, mean, style if len(steps) > 1 else "o", color=colour, label=legend)
        panel.fill_between(steps, lower, upper, color=colour, alpha=0.2, linewidth=0)
    panel.set(xlabel="environment steps", ylabel=name)
    panel.set_title("mean and 95% t-interval over seeds", fontsize="medium")
    panel.legend(frameon=False, fontsize="small")
    return figure


def _ordered(values: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(values))
    return sorted(distinct, key=float) if _numbers(distinct) else distinct


def _numbers(values: Sequence[str]) -> list[float]:
    """Empty unless all are finite numbers."""
    try:
        numbers = [float(value) for value in values]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def _label(axes: Sequence[str], values: Sequence[str]) -> str:
    return ", ".join(f"{plain(axis)}={_short(value)}" for axis, value in zip(axes, values, strict=True))


def _short(value: str) -> str:
    return plain(textwrap.fill(value, 18, max_lines=3, placeholder="…"))
