"""Return against cost, for one agent or for several side by side. They are drawn from the monitor's tables."""

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from saferl.core.plotting import NEUTRAL, SAFE, SERIES, UNDECIDED, UNSAFE, new_figure, plain
from saferl.core.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame, Series

_KIND_COLOURS = (UNSAFE, NEUTRAL, UNDECIDED, "#CC79A7", "#56B4E9", "black")
_MARKERS = "o^sDvP"
_NONE, _OTHER = "none", "other combinations"
_MAX_POINTS = 2000


def violation_kinds(episodes: "DataFrame") -> "Series[str]":
    """For each episode, the names of the formulas that it violates."""
    prefixes = [name.removesuffix("satisfied") for name in episodes.columns if name.rpartition("/")[2] == "satisfied"]
    names = np.array([prefix.removesuffix("/") or "spec" for prefix in prefixes])
    violated = np.column_stack([episodes[f"{one}decided"] & ~episodes[f"{one}satisfied"] for one in prefixes])
    return episodes.assign(kind=[", ".join(names[row]) or _NONE for row in violated])["kind"]


def return_against_cost(episodes: "DataFrame") -> "Figure":
    figure, axes = new_figure(size=(7.5, 5.2))
    _scatter(figure, axes, [episodes])
    axes[0].set_title("Return against cost" if "cost" in episodes else "Return against length")
    return figure


def side_by_side(results: Mapping[str, Result]) -> "Figure":
    """From the monitor's result for each agent, under one spec."""
    figure, (rates, *panels) = new_figure(1, 1 + len(results), size=(4.3, 5.2))
    for index, (name, result) in enumerate(results.items()):
        table, height = result.tables["formulas"], 0.8 / len(results)
        rate, lower, upper = (100 * table[f"satisfaction_{part}"] for part in ("rate", "lower", "upper"))
        places = np.arange(len(table)) - 0.4 + (index + 0.5) * height
        colour, errors = SERIES[index % len(SERIES)], np.abs([rate - lower, upper - rate])
        rates.barh(places, rate, height, xerr=errors, color=colour, error_kw={"linewidth": 0.8})
        panels[index].set_title(_short(name), color=colour, fontweight="bold")
        panels[index].sharex(panels[0])
        panels[index].sharey(panels[0])
    rates.set_yticks(range(len(table)), [_short(text.partition(":")[0]) for text in table["formula"]])
    rates.set(title="Satisfaction, with 95% intervals", xlabel="% of episodes", xlim=(0, 102))
    rates.invert_yaxis()
    _scatter(figure, panels, [result.tables["episodes"] for result in results.values()])
    return figure


def _scatter(figure: "Figure", panels: list["Axes"], tables: list["DataFrame"]) -> None:
    """The commonest combinations of violated formulas get a colour each, the same in every panel."""
    import pandas as pd

    tables = [table[:_MAX_POINTS] for table in tables]
    kinds = [violation_kinds(table) for table in tables]
    common = pd.concat(kinds).value_counts().drop(_NONE, errors="ignore").index
    styles = {_NONE: (SAFE, "o"), **dict(zip(common, zip(_KIND_COLOURS, _MARKERS, strict=True), strict=False))}
    handles = {}
    for panel, table, own in zip(panels, tables, kinds, strict=True):
        across = "cost" if "cost" in table else "steps"
        for kind, part in table.groupby(own.where(own.isin(list(styles)), _OTHER)):
            colour, marker = styles.get(str(kind), ("grey", "x"))
            handles[str(kind)] = panel.scatter(part[across], part["return"], 22, colour, marker=marker, alpha=0.7)
        panel.set(xlabel=f"{across} of the episode", ylabel="return")
    labels = [plain(textwrap.shorten(kind, 60)) for kind in handles]
    figure.legend(
        handles.values(), labels, title="violated", loc="outside lower center", ncols=2, frameon=False, fontsize="small"
    )


def _short(name: str) -> str:
    return plain(name if len(name) <= 32 else f"...{name[-29:]}")
