"""Which points of a grid over two state variables lead to a violation."""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.box import Box
from saferl.core.errors import require
from saferl.core.progress import progress
from saferl.core.traces import Traces
from saferl.envs.model import ModelGraph
from saferl.rollout.engine import stream
from saferl.rollout.loop import Loop
from saferl.spec.formula import Formula
from saferl.verify.regions import CHOSEN, Region
from saferl.verify.settings import MapSettings

STAGE = "map"


@dataclass(frozen=True, eq=False)
class Grid:
    """Point `i * len(ticks[1]) + j` has the values `ticks[0][i]` and `ticks[1][j]` on the two axes."""

    axes: tuple[int, int]
    ticks: tuple[Floats, Floats]
    points: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.ticks[0]), len(self.ticks[1])

    @property
    def plane(self) -> Floats:
        """The points on the two axes, each scaled to [0, 1]."""
        values = self.points[:, self.axes]
        return np.asarray((values - values.min(axis=0)) / np.ptp(values, axis=0))


def make_grid(settings: MapSettings, model: ModelGraph, region: Region) -> Grid | None:
    """Over the model's domain, or over the chosen box. None if the model has only one state variable."""
    if len(model.state_names) < 2:
        return None
    first, second = settings.axes or model.source.view or model.state_names[:2]
    axes = model.index(first, "verifier.axes"), model.index(second, "verifier.axes")
    extent: Box = region.box if region.label == CHOSEN else model.domain
    ranges = {axis: (extent.low[axis], extent.high[axis]) for axis in axes}
    for name, ends in settings.ranges.items():
        require(name in (first, second), f"verifier.ranges: '{name}' is not one of the axes, {first} and {second}.")
        ranges[model.index(name, "verifier.ranges")] = ends
    if any(low == high for low, high in ranges.values()):
        return None
    across, up = (np.linspace(*ranges[axis], settings.resolution) for axis in axes)
    points = np.tile(region.box.center, (len(across) * len(up), 1))
    points[:, axes[0]], points[:, axes[1]] = np.repeat(across, len(up)), np.tile(up, len(across))
    return Grid(axes, (across, up), points)


@dataclass(frozen=True, eq=False)
class GridMap:
    """The arrays have one row a point and one column a repeat. Their episodes are numbered in that order."""

    grid: Grid
    #: -1 where there was no violation.
    violation_steps: Ints
    robustness: Floats
    #: False for episodes that a time-out left out.
    simulated: Bools

    @property
    def unsafe(self) -> Bools:
        return np.asarray((self.violation_steps >= 0).any(axis=1))

    @property
    def violation_rate(self) -> Floats:
        """NaN at points that were not simulated."""
        return np.where(self.simulated.all(axis=1), (self.violation_steps >= 0).mean(axis=1), np.nan)


def simulate_grid(
    loop: Loop,
    formula: Formula,
    grid: Grid,
    *,
    horizon: int | None,
    repeats: int,
    seed: int,
    workers: int | None,
    deadline: float,
) -> GridMap:
    repeats = 1 if loop.policy.deterministic and not loop.noise.every_step else repeats
    starts = np.repeat(grid.points, repeats, axis=0)
    steps, robustness, done = np.full(len(starts), -1), np.full(len(starts), np.nan), 0
    batches = stream(
        loop, partial(_judge, formula), stop=len(starts), seed=seed, stage=STAGE, signals=sorted(formula.signals),
        starts=starts, horizon=horizon, workers=workers,
    )  # fmt: skip
    with progress(f"map of {loop.policy.name}", len(starts)) as advance:
        for batch_steps, batch_robustness in batches:
            span = slice(done, done := done + len(batch_steps))
            steps[span], robustness[span] = batch_steps, batch_robustness
            advance(len(batch_steps))
            if time.monotonic() > deadline:
                break
    simulated = np.arange(len(starts)) < done
    return GridMap(grid, steps.reshape(-1, repeats), robustness.reshape(-1, repeats), simulated.reshape(-1, repeats))


def _judge(formula: Formula, traces: Traces) -> tuple[Ints, Floats]:
    evaluation = formula.evaluate(traces)
    return np.where(evaluation.violated, evaluation.violation_step, -1), formula.robustness(traces)


def spread_out(grid: Grid, candidates: Bools, count: int) -> list[int]:
    """Up to `count` of the candidate points: the most central one, then each as far as possible from those before."""
    indices = np.flatnonzero(candidates)
    places = grid.plane[indices]
    chosen: list[int] = []
    distances = np.full(len(indices), np.inf)
    for _ in range(min(count, len(indices))):
        best = np.argmax(distances) if chosen else np.argmin(np.linalg.norm(places - 0.5, axis=1))
        chosen.append(int(indices[best]))
        distances = np.minimum(distances, np.linalg.norm(places - places[best], axis=1))
    return chosen


def telling_counterexamples(sampled: GridMap, count: int) -> list[int]:
    """Unsafe points, by preference those that border on safe ones and are not unsafe from the very start."""
    unsafe = sampled.unsafe
    safe = np.pad(~unsafe.reshape(sampled.grid.shape), 1)
    border = unsafe & (safe[2:, 1:-1] | safe[:-2, 1:-1] | safe[1:-1, 2:] | safe[1:-1, :-2]).ravel()
    later = border & (sampled.violation_steps.max(axis=1) > 0)
    return spread_out(sampled.grid, next((mask for mask in (later, border) if mask.sum() >= count), unsafe), count)
