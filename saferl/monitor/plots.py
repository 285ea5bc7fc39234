"""The monitor's figures."""

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from saferl.core.arrays import Array
from saferl.core.plotting import NEUTRAL, SAFE, UNDECIDED, UNSAFE, new_figure, plain
from saferl.core.traces import Traces
from saferl.monitor.findings import MAIN, Outcomes, formulas_of
from saferl.monitor.quantities import quantities
from saferl.spec.formula import Formula
from saferl.spec.inputs import Reader
from saferl.spec.spec import Spec

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_PANELS = 6
_BINS = 30


def trajectories(formula: Formula, traces: Traces, episodes: int) -> "Figure":
    """What the formula's atoms measure, against their bounds. `traces` are some of `episodes`."""
    found = quantities(formula.graph)
    drawn = found[:_MAX_PANELS]
    first = formula.first_position(traces.step_signals)
    rows = Reader(formula.graph, [quantity.value for quantity in drawn])(traces, first)
    evaluation = formula.evaluate(traces)
    kinds = [
        ("satisfied", SAFE, evaluation.satisfied & evaluation.decided),
        ("undecided", UNDECIDED, ~evaluation.decided),
        ("violated", UNSAFE, evaluation.violated),
    ]
    figure, axes = new_figure(max(len(drawn), 1), size=(8.0, 2.4 if len(drawn) > 1 else 3.6), share_x=True)
    for panel, quantity, row in zip(axes, drawn, rows, strict=False):
        for label, colour, chosen in kinds:
            for count, index in enumerate(np.flatnonzero(chosen)):
                values = row[traces.offsets[index] + first : traces.offsets[index + 1]]
                steps = np.arange(first, first + len(values))
                panel.plot(steps, values, color=colour, linewidth=0.8, alpha=0.6, label=None if count else label)
        if len(steps := evaluation.violation_step[evaluation.violated]):
            marks = row[traces.offsets[:-1][evaluation.violated] + steps]
            panel.plot(steps, marks, "x", color="black", markersize=5, label="violation becomes certain")
        for bound in quantity.bounds:
            panel.axhline(bound, color="black", linestyle="--", linewidth=1)
        panel.secondary_yaxis("right").set_ticks(sorted(quantity.bounds), [f"{b:.4g}" for b in sorted(quantity.bounds)])
        panel.set_ylabel(_label(quantity.label, 26, lines=3))
    axes[-1].set_xlabel("step")
    if drawn:
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    left_out = f"; {len(drawn)} of {len(found)} quantities" * (len(drawn) < len(found))
    chosen_how = ", the first of each kind" * (len(traces) < episodes)
    figure.suptitle(
        f"{_label(formula.text, 80)}\n{len(traces):,} of {episodes:,} episodes{chosen_how}{left_out}", fontsize="medium"
    )
    return figure


def rates(spec: Spec, outcomes: Mapping[str, Outcomes]) -> "Figure":
    figure, (held, broken) = new_figure(1, 2, size=(5.5, 1.7 + 0.6 * len(outcomes)))
    for row, one in enumerate(outcomes.values()):
        rate, (lower, upper) = one.satisfaction_rate, one.interval
        held.barh(row, 100 * rate, 0.5, color=SAFE)
        held.plot([100 * lower, 100 * upper], [row, row], "|-", color="black")
        text = _share(rate) + " of decided" * (not one.decided.all()) if one.decided.any() else "undecided"
        held.annotate(text, (100 * upper, row), (5, 0), textcoords="offset points", va="center")
        shares = [("episodes", UNSAFE, float(one.violated.mean())), ("steps", NEUTRAL, one.step_violation_rate)]
        for shift, (label, colour, share) in zip((-0.17, 0.17), shares, strict=True):
            bars = broken.barh(row + shift, 100 * (share or 0.0), 0.32, color=colour)
            text = "no rate by step: no top-level G" if share is None else f"{_share(share)} of {label}"
            broken.bar_label(bars, [text], padding=3, fontsize="small")
    labels = [f"{name or 'spec'}: {formula.text}" for name, formula in formulas_of(spec).items()]
    held.set_yticks(range(len(labels)), [_label(label, 34) for label in labels], fontsize="small")
    held.set(title="Satisfaction rate, with its 95% interval", xlabel="% of episodes", xticks=range(0, 101, 20))
    held.set_xlim(0, 118)
    broken.set(title="Violation rates", xlabel="%", yticks=[])
    broken.set_xlim(0, max(1.4 * broken.get_xlim()[1], 1.0))
    broken.set_xticks([tick for tick in broken.get_xticks() if tick <= min(100, broken.get_xlim()[1])])
    for panel in (held, broken):
        panel.set_ylim(len(outcomes) - 0.5, -0.5)
    return figure


def violations(spec: Spec, outcomes: Mapping[str, Outcomes]) -> "Figure":
    """One row for each of the first formulas: when it fails, and by how much."""
    drawn = list(formulas_of(spec).items())[:_MAX_PANELS]
    figure, axes = new_figure(len(drawn), 2, size=(5.0, 2.8))
    for (name, formula), when, margin in zip(drawn, axes[::2], axes[1::2], strict=True):
        one = outcomes[name]
        title = formula.text if name == MAIN else f"{name}: {formula.text}"
        when.set_title(_label(title, 56), loc="left", fontsize="medium")
        when.set(xlabel="step of the first violation", ylabel="episodes")
        margin.set(xlabel="robustness", ylabel="episodes")
        _draw_times(when, one.violation_step[one.violated])
        _draw_robustness(margin, one)
    return figure


def _draw_times(panel: "Axes", steps: Array) -> None:
    if not len(steps):
        _say(panel, "no violation")
        return
    width = int(steps.max()) // _BINS + 1
    panel.hist(steps, (np.arange(0, steps.max() + width + 1, width) - 0.5).tolist(), color=UNSAFE)
    panel.locator_params(integer=True)


def _draw_robustness(panel: "Axes", outcomes: Outcomes) -> None:
    values = outcomes.robustness
    finite = np.isfinite(values)
    if not finite.any():
        _say(panel, "infinite in every episode")
        return
    groups = [values[finite & outcomes.violated], values[finite & ~outcomes.violated]]
    # Zero is an edge, so that no bar holds both signs.
    low, high = min(values[finite].min(), 0.0), max(values[finite].max(), 0.0)
    width = high / _BINS - low / _BINS or 1.0
    edges = (width * np.arange(np.floor(low / width) - 1, np.floor(high / width) + 2)).tolist()
    panel.hist(groups, edges, stacked=True, color=[UNSAFE, SAFE], label=["violated", "not violated"])
    panel.locator_params("y", integer=True)
    panel.axvline(0, color="black", linestyle="--", linewidth=1)
    infinite = None if finite.all() else f"{np.sum(~finite):,} infinite, not shown"
    panel.legend(title=infinite, frameon=False, fontsize="small")


def _say(panel: "Axes", text: str) -> None:
    panel.text(0.5, 0.5, text, ha="center", va="center", transform=panel.transAxes)
    panel.set(xticks=[], yticks=[])


def _share(rate: float) -> str:
    """Never rounds a rate with an exception in it to 100%."""
    return ">99.9%" if 0.999 < rate < 1 else f"{100 * rate:.3g}%"


def _label(text: str, width: int, lines: int = 2) -> str:
    return plain(textwrap.fill(" ".join(text.split()), width, max_lines=lines, placeholder=" ..."))
