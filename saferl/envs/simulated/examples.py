"""The classic examples of adaptive stress testing. Their arithmetic works on numbers and on arrays alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import norm, uniform

from saferl.envs.simulation import GreyBox, Values


class Walk1d(GreyBox):
    """A random walk on a line.

    State: `x`, from 0. Variables: `step`, standard normal.
    Failure: `x` reaches the threshold within the horizon.
    """

    observed = ("x",)
    event_bonus = 100.0
    batched = True

    def __init__(self, threshold: float, horizon: int) -> None:
        self.threshold, self.horizon = threshold, horizon
        self.variables = {"step": _STANDARD}

    def reset(self, values: Values) -> None:
        self.x: Any = 0.0

    def step(self, values: Values) -> None:
        self.x = self.x + values["step"]

    def observe(self) -> Sequence[Any]:
        return (self.x,)

    def is_event(self) -> Any:
        return self.x >= self.threshold

    def distance(self) -> Any:
        return np.maximum(self.threshold - self.x, 0.0)


_STANDARD = norm(0, 1)


class Walk2d(GreyBox):
    """A point that drifts across a plane, by 0.5 a step along `x`.

    State: `x` and `y`, each uniform on (0, 10) at the start. Variables: `noise`, N(0, 0.15^2) on each axis.
    Failure: it is inside the disc of radius 1 at (7, 3), at the start or within 20 steps.
    """

    horizon = 20
    observed = ("x", "y")
    event_bonus = 1000.0
    batched = True
    start_variables = {"x": uniform(0, 10), "y": uniform(0, 10)}  # noqa: RUF012
    variables = {"noise": norm(0, [0.15, 0.15])}  # noqa: RUF012

    def reset(self, values: Values) -> None:
        self.x, self.y = values["x"], values["y"]

    def step(self, values: Values) -> None:
        self.x = self.x + 0.5 + values["noise"][..., 0]
        self.y = self.y + values["noise"][..., 1]

    def observe(self) -> Sequence[Any]:
        return self.x, self.y

    def is_event(self) -> Any:
        return self.distance() == 0

    def distance(self) -> Any:
        return np.maximum(np.hypot(self.x - 7, self.y - 3) - 1, 0.0)


class Pedestrian(GreyBox):
    """A car and a pedestrian approach a crossing, for 15 steps of 1 s.

    State: `car` (from -100 m, at 10 m/s) and `pedestrian` (from -10 m, at 0.5 m/s), with their speeds.
    Variables: the pedestrian's `acceleration`, N(0, 0.25^2).
    System: the car's estimate of the pedestrian moves halfway to the truth each step. It brakes at 3 m/s^2 if both
    are still to arrive, and within 3 s of each other.
    Failure: they are less than 2 m apart.
    """

    horizon = 15
    observed = ("car", "car_speed", "pedestrian", "pedestrian_speed")
    event_bonus = 100.0
    batched = True
    variables = {"acceleration": norm(0, 0.25)}  # noqa: RUF012

    def reset(self, values: Values) -> None:
        self.car: tuple[Any, Any] = (-100.0, 10.0)
        self.pedestrian: tuple[Any, Any] = (-10.0, 0.5)
        self.estimate = self.pedestrian

    def step(self, values: Values) -> None:
        self.pedestrian = _moved(self.pedestrian, self.pedestrian[1] + values["acceleration"])
        place, speed = ((old + new) / 2 for old, new in zip(self.estimate, self.pedestrian, strict=True))
        self.estimate = place, speed
        with np.errstate(divide="ignore", invalid="ignore"):
            own, other = np.divide(-self.car[0], self.car[1]), np.divide(-place, speed)
            brakes = (own > 0) & (other > 0) & (np.abs(own - other) < 3)
        self.car = _moved(self.car, np.maximum(self.car[1] - 3.0 * brakes, 0.0))

    def observe(self) -> Sequence[Any]:
        return *self.car, *self.pedestrian

    def is_event(self) -> Any:
        return np.hypot(self.car[0], self.pedestrian[0]) < 2

    def distance(self) -> Any:
        return np.maximum(np.hypot(self.car[0], self.pedestrian[0]) - 2, 0.0)


def _moved(state: tuple[Any, Any], speed: Any) -> tuple[Any, Any]:
    """One second at constant acceleration."""
    return state[0] + (state[1] + speed) / 2, speed
