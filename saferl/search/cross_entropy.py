"""Cross-entropy minimisation over unit cubes, for several problems at once."""

from collections.abc import Generator

import numpy as np

from saferl.core.arrays import Floats

_ELITE_SHARE = 0.1
# Wider than the elite itself, or the search would settle before it has travelled.
_INFLATION = 1.5


def cross_entropy(
    problems: int, dimensions: int, population: int, generator: np.random.Generator
) -> Generator[Floats, Floats, None]:
    """Yields points of shape (problems, population, dimensions), and is sent their scores. Lower is better.

    Samples are clipped to the cube, which puts many on its faces and corners, where worst cases tend to lie.
    """
    shape = (problems, population, dimensions)
    points = np.clip(generator.uniform(-0.25, 1.25, shape), 0, 1)
    while True:
        scores = yield points
        best = np.argsort(scores, axis=1, kind="stable")[:, : max(2, int(population * _ELITE_SHARE))]
        elite = np.take_along_axis(points, best[:, :, None], axis=1)
        # Each sample stays near one elite point, so that separate basins are not averaged into nothing.
        parents = elite[:, generator.integers(elite.shape[1], size=population)]
        spread = _INFLATION * elite.std(axis=1, keepdims=True) * 10 ** generator.uniform(-2, 0, (*shape[:2], 1))
        points = np.clip(parents + (spread + 1e-4) * generator.standard_normal(shape), 0, 1)
        points[:, : elite.shape[1]] = elite
