"""Training within a limit on the mean cost of an episode: the agent maximises reward minus a multiple of the cost.

A PID controller sets the multiplier after each rollout (Stooke, Achiam and Abbeel, 2020).
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from saferl.agents.settings import PpoLagrangianSettings
from saferl.agents.training.step_signals import step_signals
from saferl.core.errors import require

#: The weight of the latest rollout in the running means.
_SMOOTHING = 0.2


@dataclass
class Multiplier:
    value: float = 0.0
    integral: float = 0.0
    error: float = 0.0
    #: Running means over an episode: of the cost, and of the sum of absolute rewards.
    cost: float = 0.0
    stake: float = 0.0
    #: Pairs of a step and the value from then on.
    history: list[tuple[int, float]] = field(default_factory=list)

    def update(self, settings: PpoLagrangianSettings, step: int, cost: float, stake: float) -> None:
        """The error is relative and the output is in units of the stake, so that one set of gains suits most tasks."""
        weight = _SMOOTHING if self.history else 1.0
        self.cost += weight * (cost - self.cost)
        self.stake += weight * (stake - self.stake)
        aim = settings.cost_aim * settings.cost_limit
        error = (self.cost - aim) / (max(abs(self.cost), aim) or 1.0)
        rise, self.error = max(0.0, error - self.error), error
        self.integral = max(0.0, self.integral + settings.ki * error)
        output = max(0.0, settings.kp * error + self.integral + settings.kd * rise)
        self.value = output * (self.stake or 1.0) / max(settings.cost_limit, 1.0)
        self.history.append((step, self.value))


class Constrained(VecEnvWrapper):
    """Takes the multiplier times the cost from each reward. `venv` is in lockstep, or has `WithSignals` in it."""

    def __init__(
        self, venv: VecEnv, settings: PpoLagrangianSettings, multiplier: Multiplier, max_steps: int | None
    ) -> None:
        super().__init__(venv)
        self._settings, self._multiplier, self._max_steps = settings, multiplier, max_steps
        self._ages = np.zeros(self.num_envs, np.int64)
        self._lengths: deque[int] = deque(maxlen=100)
        self._sums, self._steps = np.zeros(2), 0

    def reset(self) -> Any:
        self._ages[:] = 0
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, rewards, ended, infos = self.venv.step_wait()
        costs = step_signals(self.venv, infos, ["cost"])["cost"]
        require(bool(np.isfinite(costs).all()), "agent=ppo_lagrangian needs a finite cost at every step.")
        self._ages += 1
        self._lengths.extend(self._ages[ended].tolist())
        self._ages[ended] = 0
        self._sums += costs.mean(), np.abs(rewards).mean()
        self._steps += 1
        shaped = rewards - self._multiplier.value * costs
        if self._steps == self._settings.n_steps:
            self._update()
        return observations, shaped, ended, infos

    def _update(self) -> None:
        """A rate times the length of an episode. Waiting for long episodes to end would delay the controller."""
        length = np.mean(self._lengths) if self._lengths else self._max_steps or self._ages.max()
        cost, stake = (self._sums * length / self._steps).tolist()
        step = (len(self._multiplier.history) + 1) * self._steps * self.num_envs
        self._multiplier.update(self._settings, step, cost, stake)
        self._sums, self._steps = np.zeros(2), 0
