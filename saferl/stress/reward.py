"""The reward of adaptive stress testing: log-likelihood, a bonus for failing, and a heuristic of distance."""

import numpy as np

from saferl.core.arrays import Floats
from saferl.core.errors import SafeRLError
from saferl.core.importing import resolve
from saferl.envs.simulation_env import SimulationEnvironment
from saferl.search.problem import Episodes, StressProblem
from saferl.stress.settings import RewardSettings

_THREE_DEVIATIONS = 4.5


class Reward:
    def __init__(self, problem: StressProblem, settings: RewardSettings) -> None:
        self._settings = settings
        self._heuristic = "final" if problem.episodic else settings.heuristic
        custom = settings.custom
        self._custom = resolve(custom, "stress.reward.custom") if isinstance(custom, str) else custom
        env = problem.loop.env
        own = env.description if isinstance(env, SimulationEnvironment) else None
        usual = _THREE_DEVIATIONS * max(problem.size, problem.horizon)
        bonuses = (settings.event_bonus, own.event_bonus if own else None, usual)
        self.bonus = settings.event_weight * next(bonus for bonus in bonuses if bonus is not None)
        start, step = own.log_modes if own else (0.0, 0.0)
        self._log_modes = start, step + problem.loop.noise.log_mode

    def of(self, episodes: Episodes) -> Floats:
        """Shape (episodes, positions): the reward for reaching each position."""
        settings, counted = self._settings, episodes.counted
        likelihoods = episodes.log_likelihoods
        if not settings.marginalize:
            likelihoods = likelihoods + counted * np.where(np.arange(counted.shape[1]), *self._log_modes[::-1])
        rewards = settings.likelihood_weight * likelihoods + settings.heuristic_weight * self._guidance(episodes)
        rewards[np.arange(len(episodes)), episodes.steps] += self.bonus * episodes.failed
        if self._custom:
            for row in range(len(episodes)):
                rewards[row, 1 : episodes.steps[row] + 1] += self._custom_term(episodes, row)
        return np.asarray(rewards)

    def _guidance(self, episodes: Episodes) -> Floats:
        # How deep a violation goes is of no interest.
        distances = np.maximum(episodes.distances, 0.0)
        guidance, last = np.zeros(distances.shape), (np.arange(len(episodes)), episodes.steps)
        if self._heuristic == "gradient":
            guidance[:, 1:] = -np.diff(distances) * episodes.counted[:, 1:]
        elif self._heuristic == "minimum":
            guidance[last] = -np.where(episodes.counted, distances, np.inf).min(axis=1)
        else:
            guidance[last] = -distances[last]
        return guidance

    def _custom_term(self, episodes: Episodes, row: int) -> Floats:
        steps = episodes.steps[row]
        signals = {name: values[: steps + 1] for name, values in episodes.traces.episode(row).items()}
        try:
            return np.asarray_chkfinite(np.broadcast_to(self._custom(signals), steps), np.float64)  # type: ignore[misc]
        except Exception as error:
            raise SafeRLError(
                f"stress.reward.custom must give a finite number for each of an episode's steps, which are one fewer "
                f"than its positions ({type(error).__name__}: {error})."
            ) from error
