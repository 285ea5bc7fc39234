"""The search for the largest box around a centre that can be certified."""

import time
from collections.abc import Sequence
from dataclasses import replace
from decimal import ROUND_DOWN, Context
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from saferl.core.arrays import Floats
from saferl.core.box import Box
from saferl.core.plotting import SAFE, UNDECIDED, UNSAFE, new_figure
from saferl.core.result import Verdict
from saferl.verify.crown.settings import CrownSettings
from saferl.verify.regions import Decide, Finding, Region

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RUNGS = 10
_BATCH_SHARE = 0.4
# How far down a round reaches while no radius is proved.
_SPAN = 1000.0
_COLOURS = {Verdict.PROVED: SAFE, Verdict.UNKNOWN: UNDECIDED, Verdict.VIOLATED: UNSAFE}


class Trial(NamedTuple):
    #: The largest half-width of the box.
    radius: float
    finding: Finding


def search_radius(
    decide: Decide, main: Finding, shape: Floats, domain: Box, settings: CrownSettings, deadline: float
) -> list[Trial]:
    """Around the middle of `main`. Each round tries a ladder of radii between the largest proved and the next tried.

    `shape` holds the proportions of the boxes. The largest is as wide as `domain` in every variable that varies.
    """
    shape = shape / shape.max() if shape.any() else np.ones_like(shape)
    varying, box = shape > 0, main.region.box
    widest = float(np.max(domain.radius[varying] / shape[varying])) or 1.0

    def region(radius: float) -> Region:
        return Region(f"the box of radius {radius:g}", Box.around(box.center, radius * shape))

    trials: list[Trial] = []
    inscribed = _shorten(np.min(box.radius[varying] / shape[varying]))
    if settings.rounds and inscribed and main.verdict is Verdict.PROVED:
        trials.append(Trial(inscribed, Finding(region(inscribed), Verdict.PROVED)))
    for _ in range(settings.rounds):
        low = certified_radius(trials)
        high = min((trial.radius for trial in trials if trial.radius > low), default=widest)
        ladder = set(map(_shorten, np.geomspace(low or high / _SPAN, high, _RUNGS)))
        radii = sorted(ladder - {trial.radius for trial in trials})
        if not radii or low >= high or time.monotonic() >= deadline:
            break
        ends = min(deadline, time.monotonic() + settings.round_timeout)
        trials += map(Trial, radii, _climb(decide, list(map(region, radii)), ends))
    return sorted(trials, key=lambda trial: trial.radius)


def _climb(decide: Decide, regions: Sequence[Region], deadline: float) -> list[Finding]:
    """All at once. A hard box may starve the easy ones, so those left over then go alone, smallest first."""
    findings = decide(regions, deadline - (1 - _BATCH_SHARE) * (deadline - time.monotonic()))
    for index, region in enumerate(regions):
        if findings[index].verdict is Verdict.UNKNOWN and time.monotonic() < deadline:
            (findings[index],) = decide([region], deadline)
        if findings[index].verdict is not Verdict.PROVED:
            break
    return [replace(each, reason=each.reason.replace(".timeout", ".round_timeout")) for each in findings]


def _shorten(radius: float) -> float:
    """Down to four digits, so that the radius that is printed is the one that was proved."""
    return float(Context(4, ROUND_DOWN).create_decimal(str(radius)))


def certified_radius(trials: Sequence[Trial]) -> float:
    """0 if none is proved, which says nothing about the centre itself."""
    return max((radius for radius, finding in trials if finding.verdict is Verdict.PROVED), default=0.0)


def plot_radii(trials: Sequence[Trial], horizon: int | None) -> "Figure":
    figure, (panel,) = new_figure(size=(7.0, 3.2))
    for level, (verdict, colour) in enumerate(_COLOURS.items()):
        radii = [radius for radius, finding in trials if finding.verdict is verdict]
        panel.scatter(radii, [level] * len(radii), s=55, color=colour, edgecolors="white", zorder=3)
    title = f"Verdict against radius, {horizon} steps"
    if certified := certified_radius(trials):
        panel.axvline(certified, color=SAFE, linestyle="--")
        title += f": certified up to {certified:g}"
    panel.set_yticks(range(len(_COLOURS)), list(map(str, _COLOURS)))
    panel.set(xscale="log", xlabel="radius", ylim=(-0.5, 2.5), title=title)
    return figure
