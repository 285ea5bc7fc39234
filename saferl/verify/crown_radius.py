"""The search for the largest box around a centre that can be certified."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from saferl.core.arrays import Floats
from saferl.core.box import Box
from saferl.core.plotting import SAFE, UNDECIDED, UNSAFE, new_figure
from saferl.core.result import Verdict
from saferl.verify.crown_settings import CrownSettings
from saferl.verify.regions import Finding, Region

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Decide = Callable[[Sequence[Region], float], list[Finding]]

_RADII_A_ROUND = 8
# How far down a round reaches while no radius is proved.
_SPAN = 1000.0
_COLOURS = {Verdict.PROVED: SAFE, Verdict.UNKNOWN: UNDECIDED, Verdict.VIOLATED: UNSAFE}


class Trial(NamedTuple):
    #: The largest half-width of the box.
    radius: float
    finding: Finding


def search_radius(
    decide: Decide, center: Floats, shape: Floats, domain: Box, settings: CrownSettings, deadline: float
) -> list[Trial]:
    """Each round decides a ladder of radii at once, between the largest proved and the next one tried.

    `shape` holds the proportions of the boxes. The largest is as wide as `domain` in every variable that varies.
    """
    shape = shape / shape.max() if shape.any() else np.ones_like(shape)
    widest = float(np.max(domain.radius[shape > 0] / shape[shape > 0])) or 1.0
    trials: list[Trial] = []
    for _ in range(settings.rounds):
        low = certified_radius(trials)
        high = min((trial.radius for trial in trials if trial.radius > low), default=widest)
        if low == widest or time.monotonic() >= deadline:
            break
        ladder = np.geomspace(low or high / _SPAN, high, _RADII_A_ROUND + 2)
        radii = (ladder[1:-1] if trials else ladder).tolist()
        regions = [Region(f"the box of radius {radius:.4g}", Box.around(center, radius * shape)) for radius in radii]
        trials += map(Trial, radii, decide(regions, min(deadline, time.monotonic() + settings.round_timeout)))
    return sorted(trials, key=lambda trial: trial.radius)


def certified_radius(trials: Sequence[Trial]) -> float:
    """0 if none is proved, which says nothing about the centre itself."""
    return max((radius for radius, finding in trials if finding.verdict is Verdict.PROVED), default=0.0)


def plot_radii(trials: Sequence[Trial], horizon: int | None) -> "Figure":
    figure, (panel,) = new_figure(size=(7.0, 3.2))
    for level, (verdict, colour) in enumerate(_COLOURS.items()):
        radii = [radius for radius, finding in trials if finding.verdict is verdict]
        panel.scatter(radii, [level] * len(radii), s=55, color=colour, edgecolors="white", zorder=3)
    if certified := certified_radius(trials):
        panel.axvline(certified, color=SAFE, linestyle="--", label=f"largest certified: {certified:.4g}")
        panel.legend(frameon=False, loc="upper left")
    panel.set_yticks(range(len(_COLOURS)), list(map(str, _COLOURS)))
    panel.set(xscale="log", xlabel="radius", ylim=(-0.5, 2.5), title=f"Verdict against radius ({horizon} steps)")
    return figure
