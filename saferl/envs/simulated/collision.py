"""An episodic encounter of two aircraft. The tutorial in docs/simulators.md builds a simpler one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import lognorm, norm

from saferl.envs.simulation import GreyBox, Values

CLOSEST_APPROACH = 20  # s after the start
ALERT_TIME = 15  # s before the closest approach
ALERT_HEIGHT = 120.0  # m
NEAR_MISS = 30.0  # m
ESCAPE_RATE = 8.0  # m/s
ACCELERATION = 2.5  # m/s^2


class Collision(GreyBox):
    """Two aircraft meet head-on. Ours has a collision-avoidance system, which gives one advisory and never reverses it.

    State: the intruder's `height` above us (m), its climb rate and ours (m/s), the `advisory` (+1 climb, -1 descend,
    0 none) and the `time_left` (s).
    Variables: the height, the intruder's rate and the pilot's delay at the start. At each step,
    the altimeter's error and the intruder's acceleration.
    Failure: less than 30 m apart vertically, within a second of the closest approach.
    """

    horizon = CLOSEST_APPROACH + 1
    observed = ("height", "intruder_rate", "own_rate", "advisory", "time_left")
    episodic = True
    batched = True
    start_variables = {"height": norm(0, 20), "rate": norm(0, 0.5), "delay": lognorm(0.25, scale=3)}  # noqa: RUF012
    variables = {"altimeter": norm(0, 8), "manoeuvre": norm(0, 0.15)}  # noqa: RUF012

    def reset(self, values: Values) -> None:
        self.height, self.intruder_rate = values["height"], values["rate"]
        self.own_rate: Any = 0.0
        self.advisory: Any = 0.0
        self.waiting = values["delay"]
        self.miss: Any = np.inf
        self.time_left = CLOSEST_APPROACH

    def step(self, values: Values) -> None:
        self._advise(self.height + values["altimeter"])
        self.waiting = self.waiting - np.abs(self.advisory)
        wanted = np.clip(self.advisory * ESCAPE_RATE - self.own_rate, -ACCELERATION, ACCELERATION)
        self.own_rate = self.own_rate + np.clip(-self.waiting, 0, 1) * wanted
        self.intruder_rate = self.intruder_rate + values["manoeuvre"]
        self.height = self.height + self.intruder_rate - self.own_rate
        self.time_left -= 1
        if abs(self.time_left) <= 1:
            self.miss = np.minimum(self.miss, np.abs(self.height))

    def _advise(self, measured: Any) -> None:
        """The system under test: steer away from where the intruder is heading."""
        predicted = measured + self.intruder_rate * self.time_left
        alert = (self.advisory == 0) & (self.time_left <= ALERT_TIME) & (np.abs(predicted) < ALERT_HEIGHT)
        self.advisory = np.where(alert, np.where(predicted > 0, -1.0, 1.0), self.advisory)

    def observe(self) -> Sequence[Any]:
        return self.height, self.intruder_rate, self.own_rate, self.advisory, self.time_left

    def is_event(self) -> Any:
        return self.miss < NEAR_MISS

    def distance(self) -> Any:
        return np.maximum(self.miss - NEAR_MISS, 0.0)
