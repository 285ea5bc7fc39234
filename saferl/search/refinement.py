"""Moves failures towards their likeliest form, by random changes that are kept if the episode still fails."""

from collections.abc import Callable

import numpy as np

from saferl.core.arrays import Floats, Ints
from saferl.rollout.script import Scripts
from saferl.search.problem import Episodes, StressProblem

# Among equally likely failures, as under uniform noise, the smaller disturbance wins.
_TIE_BREAK = 1e-6
_MOVES = 6


class Refinement:
    """Improves each failure among the episodes on its own. With `smallest`, only the size of its numbers counts."""

    def __init__(
        self, problem: StressProblem, generator: np.random.Generator, episodes: Episodes, *, smallest: bool = False
    ) -> None:
        self._problem, self._generator, self._smallest = problem, generator, smallest
        rows = np.flatnonzero(episodes.failed)
        self.scripts, self.steps = episodes.scripts[rows], episodes.steps[rows]
        self.scripts.normals[~problem.used(self.steps)] = 0.0
        self.merit = self._merit(episodes)[rows]
        #: The size of a change, as a share of the failure's own.
        self._reach = np.full(len(rows), 0.5)
        self._momentum = np.zeros_like(self.scripts.normals)

    def improve(self, run: Callable[[Scripts], Episodes], rows: Ints, tries: int) -> None:
        """One generation: `tries` episodes for each of these rows. `run` may leave out the last ones."""
        problem, parents = self._problem, np.repeat(rows, tries)
        # Failures mostly come early in a long episode, and those that are lost would run to its end.
        horizon = min(problem.horizon, int(1.25 * self.steps[rows].max()) + 5)
        scripts = problem.cut(self.scripts, horizon)[parents]
        scripts.normals[:] = self._changed(scripts.normals, parents)
        episodes = run(scripts)
        merits = np.full(len(parents), -np.inf)
        merits[: len(episodes)] = self._merit(episodes)
        for place, row in enumerate(rows.tolist()):
            own = merits[place * tries : (place + 1) * tries]
            better = place * tries + np.flatnonzero(own > self.merit[row])
            self._reach[row] = np.clip(self._reach[row] * (1.3 if len(better) > tries / 8 else 0.75), 0.02, 1.0)
            if len(better):
                self._accept(row, episodes, better, merits)

    def _accept(self, row: int, episodes: Episodes, better: Ints, merits: Floats) -> None:
        best, width = better[merits[better].argmax()], episodes.scripts.normals.shape[1]
        # The changes that worked have in common the way that the failure wants to go.
        way = episodes.scripts.normals[better].mean(axis=0) - self.scripts.normals[row, :width]
        self._momentum[row, :width] = 0.7 * self._momentum[row, :width] + way
        self.merit[row], self.steps[row] = merits[best], episodes.steps[best]
        used = self._problem.layout.size(int(self.steps[row]))
        self.scripts.normals[row] = 0.0
        self.scripts.normals[row, :used] = episodes.scripts.normals[best, :used]

    def _merit(self, episodes: Episodes) -> Floats:
        normals = episodes.scripts.normals
        size = np.sum(normals**2, axis=1, where=self._problem.used(episodes.steps)[:, : normals.shape[1]])
        merit = -size if self._smallest else episodes.log_likelihood - _TIE_BREAK * size
        return np.where(episodes.failed, merit, -np.inf)

    def _changed(self, normals: Floats, parents: Ints) -> Floats:
        """Each change ends a little smaller than its parent, so that nearly any that still fails is progress."""
        generator, layout, count = self._generator, self._problem.layout, len(parents)
        reach = (self._reach[parents] * np.exp(generator.normal(0, 0.8, count)))[:, None]
        changed = normals + self._momentum[parents, : normals.shape[1]] * generator.uniform(-0.5, 1.5, (count, 1))
        start, steps = slice(layout.start_size), slice(layout.start_size, None)
        jumps = generator.standard_normal((count, layout.start_size)) * (generator.random((count, 1)) < 0.5)
        changed[:, start] += reach * (jumps - generator.random((count, 1)) * normals[:, start])
        if not layout.step_size:
            return changed
        reshaped = _reshape(generator, layout.by_step(changed), self.steps[parents], reach[:, :, None])
        shrunk = _size(normals[:, steps]) * np.exp(-0.3 * reach**2 * generator.random((count, 1)))
        changed[:, steps] = reshaped.reshape(count, -1) * (shrunk / _size(reshaped.reshape(count, -1)))
        if layout.start_size:
            # The start and the steps can stand in for each other: some changes only trade one against the other.
            traded = np.flatnonzero(generator.random(count) < 0.4)
            sizes = np.exp(generator.uniform(-3, 0, (len(traded), 1)))
            changed[traded, steps] = normals[traded, steps] * (1 - sizes)
            changed[traded, start] = normals[traded, start] + sizes * generator.standard_normal(
                normals[traded, start].shape
            )
        return changed


def smooth_noise(generator: np.random.Generator, shape: tuple[int, int, int], memory: Floats) -> Floats:
    """Standard normal, of shape (episodes, steps, variables), and correlated over about `memory` steps."""
    noise, keep = generator.standard_normal(shape), np.exp(-1 / memory)[:, None]
    fresh = np.sqrt(1 - keep**2)
    for step in range(1, shape[1]):
        noise[:, step] = keep * noise[:, step - 1] + fresh * noise[:, step]
    return noise


def _reshape(generator: np.random.Generator, steps: Floats, lengths: Ints, reach: Floats) -> Floats:
    """One of several moves for each row of (episodes, steps, variables). They use that disturbances are time series."""
    count, horizon, width = steps.shape
    times, lengths = np.arange(horizon)[:, None], np.maximum(lengths, 1)[:, None, None]
    move = generator.integers(_MOVES, size=(count, 1, 1))
    noise = smooth_noise(generator, (count, horizon, width), np.exp(generator.uniform(-1, np.log(lengths.ravel()) + 1)))
    noise *= times < lengths + 1
    turned = steps + noise * reach * (_size(steps.reshape(count, -1)) / _size(noise.reshape(count, -1)))[:, :, None]

    first, last = np.sort(generator.uniform(-0.3, 1.3, (2, count, 1, 1)), axis=0) * lengths
    block = (first <= times) & (times <= last) & (generator.random((count, 1, width)) < 0.5 + 0.5 / width)
    damped = steps * (1 - block * np.minimum(3 * reach, 1))

    padded = np.pad(steps, ((0, 0), (1, 1), (0, 0)), "edge")
    neighbours = (padded[:, :-2] + np.where(times == lengths - 1, steps, padded[:, 2:])) / 2
    smoothed = steps + (neighbours - steps) * np.minimum(3 * reach, 0.6) * generator.random((count, 1, 1))

    # From some step on, everything comes earlier or later.
    shift = np.ceil(np.abs(last - first) * reach**2) * generator.choice([-1, 1], (count, 1, 1))
    sources = np.clip(times + shift * (times >= first), 0, horizon - 1).astype(np.int64)
    shifted = np.take_along_axis(steps, sources, axis=1)
    return np.asarray(np.select([move == 0, move == 1, move == 2], [damped, smoothed, shifted], turned))


def _size(rows: Floats) -> Floats:
    return np.asarray(np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)
