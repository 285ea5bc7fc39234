"""The figures of a stress test."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from saferl.core.arrays import Floats
from saferl.core.counterexample import Counterexample
from saferl.core.plotting import NEUTRAL, UNSAFE, new_figure, plain
from saferl.core.traces import Traces

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOMINAL_RUNS = 30
#: Label, signals, colour, width, and the positions that get a dot.
_Run = tuple[str, Mapping[str, Floats], str, float, list[int]]


def trajectories(
    signals: Sequence[str], failures: Sequence[Counterexample], random: Traces, null: Traces | None
) -> "Figure":
    """The first failure is drawn boldest. A dot marks each violation, which may come at the very start."""
    columns = min(len(signals), 2)
    figure, panels = new_figure(-(-len(signals) // columns), columns, size=(5.5, 3.2) if columns > 1 else (7.0, 4.2))
    # Failures often come long before the time limit.
    shown = 3 * max((one.violation_step for one in failures), default=int(random.steps.max())) + 10
    nominal = range(min(len(random), _NOMINAL_RUNS))
    runs: list[_Run] = [("random disturbances", random.episode(row), "0.75", 0.7, []) for row in nominal]
    runs += [("no disturbance", null.episode(0), NEUTRAL, 1.5, [])] if null else []
    runs += [("other failures", one.trace.episode(0), UNSAFE, 0.6, [one.violation_step]) for one in failures[1:]]
    runs += [("first failure", one.trace.episode(0), UNSAFE, 2.4, [one.violation_step]) for one in failures[:1]]
    lines = {}
    for panel, name in zip(panels, signals, strict=False):
        for label, values, colour, width, dots in runs:
            style, points = "-o" if dots else "-", values[name][:shown]
            (lines[label],) = panel.plot(points, style, color=colour, lw=width, markevery=dots, ms=2 + 2 * width)
        panel.set(xlabel="step", ylabel=plain(name))
        panel.locator_params(axis="x", integer=True)
    for panel in panels[len(signals) :]:
        panel.set_visible(False)
    figure.legend(list(lines.values()), list(lines), loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    return figure


def likelihood(records: Sequence[tuple[int, float]], episodes: int) -> "Figure":
    figure, (panel,) = new_figure()
    numbers, values = zip(*records, (episodes, records[-1][1]), strict=True)
    panel.step(numbers, values, where="post", color=UNSAFE)
    panel.set(xscale="log", xlabel="episodes", ylabel="log-likelihood, relative to the mode")
    if values[0] < 10 * values[-1] < 0:
        panel.set_yscale("symlog", linthresh=-values[-1] / 2)
        panel.set_ylim(1.3 * values[0], 0)
    panel.set_title(f"The likeliest failure so far: {values[-1]:.4g}")
    return figure
