"""From settings to an `Environment`."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, _find_spec

from saferl.core.errors import SafeRLError, explained, require
from saferl.core.importing import allow_local_imports, resolve, run_file
from saferl.envs import gridworld, watertank
from saferl.envs.classic.cartpole import CartPoleModel
from saferl.envs.classic.mountaincar import MountainCarModel
from saferl.envs.classic.pendulum import PendulumModel
from saferl.envs.environment import Environment
from saferl.envs.finite.gridmap import load_map
from saferl.envs.gym_simulator import GymEnv
from saferl.envs.model import Model
from saferl.envs.point_goal.environment import SafetyEnvironment
from saferl.envs.point_goal.settings import PointGoalSettings
from saferl.envs.settings import (
    ClassicSettings,
    EnvSettings,
    GridworldSettings,
    GymSettings,
    WaterTankSettings,
    WrapperSettings,
)
from saferl.envs.simulated.settings import EXAMPLES, SimulationSettings

_CLASSIC: dict[str, tuple[str, Callable[[], Model]]] = {
    "cartpole": ("CartPole-v1", CartPoleModel),
    "mountaincar": ("MountainCar-v0", MountainCarModel),
    "pendulum": ("Pendulum-v1", PendulumModel),
}
_NAMED: dict[str, EnvSettings] = {
    "gridworld": GridworldSettings(),
    "watertank": WaterTankSettings(),
    "point_goal": PointGoalSettings(),
}


def make_environment(settings: EnvSettings | SimulationSettings | str, workers: int = 1) -> Environment:
    """A string is the name of a shipped environment or a Gymnasium id. `workers` processes run Safety-Gymnasium."""
    if isinstance(settings, str):
        settings = _NAMED.get(settings) or EXAMPLES.get(settings) or settings
    if isinstance(settings, PointGoalSettings):
        return SafetyEnvironment(settings, workers)
    if isinstance(settings, SimulationSettings):
        from saferl.envs.simulated.factory import make_simulation_environment

        return make_simulation_environment(settings)
    if isinstance(settings, str):
        settings = ClassicSettings(settings) if settings in _CLASSIC else GymSettings(settings)  # type: ignore[arg-type]
    if isinstance(settings, ClassicSettings):
        registered, model = _CLASSIC[settings.name]
        return _from_registry(GymSettings(registered, max_steps=settings.max_steps), settings.name, model())
    if isinstance(settings, GridworldSettings):
        keys = {
            "map": load_map(settings),
            "vision": settings.vision,
            "terminate_if_caught": settings.terminate_if_caught,
        }
        return _from_registry(GymSettings(gridworld.ID, keys, max_steps=settings.max_steps), "gridworld", None)
    if isinstance(settings, WaterTankSettings):
        return _from_registry(GymSettings(watertank.ID, max_steps=settings.max_steps), "watertank", None)
    return _from_registry(settings, settings.id, _load_model(settings.model) if settings.model else None)


class _CostIntoInfo(gym.Wrapper[Any, Any, Any, Any]):
    """Turns Safety-Gymnasium's six-value step into the usual five."""

    def __init__(self, env: GymEnv, key: str) -> None:
        super().__init__(env)
        self._key = key

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        observation, reward, cost, terminated, truncated, info = result
        return observation, reward, terminated, truncated, {**info, self._key: float(cost)}


def _from_registry(settings: GymSettings, name: str, model: Model | None) -> Environment:
    allow_local_imports()
    steps = [WrapperSettings(step) if isinstance(step, str) else step for step in settings.wrappers]
    wrappers = [partial(resolve(step.target, "env.wrappers"), **step.kwargs) for step in steps]
    with explained(f"Cannot make the environment '{settings.id}'", "Check env.id, env.kwargs and env.wrappers."):
        # Worker processes get the entry itself, since they do not share this process's registry.
        entry = _find_spec(settings.id)
        if _step_values(_make_bare(entry, settings)) == 6:
            make = partial(_make, entry, settings, [partial(_CostIntoInfo, key=settings.cost_key)], wrappers)
        else:
            make = partial(_make, entry, settings, [], wrappers)
        identity = repr(
            (entry.id, entry.kwargs | settings.kwargs, steps, settings.max_steps or entry.max_episode_steps)
        )
        return Environment(make, name=name, model=model, cost_key=settings.cost_key, identity=identity)


def _make_bare(entry: EnvSpec, settings: GymSettings) -> GymEnv:
    # Gymnasium's own time limit and checker would fail on a six-value step.
    return gym.make(entry, max_episode_steps=-1, disable_env_checker=True, **settings.kwargs)


def _step_values(env: GymEnv) -> int:
    with closing(env):
        env.reset(seed=0)
        env.action_space.seed(0)
        return len(env.step(env.action_space.sample()))


def _make(
    entry: EnvSpec,
    settings: GymSettings,
    inner: Sequence[Callable[[GymEnv], GymEnv]],
    outer: Sequence[Callable[[GymEnv], GymEnv]],
) -> GymEnv:
    env = _make_bare(entry, settings)
    for wrap in inner:
        env = wrap(env)
    if limit := settings.max_steps or entry.max_episode_steps:
        env = gym.wrappers.TimeLimit(env, limit)
    for wrap in outer:
        env = wrap(env)
    return env


def _load_model(target: str) -> Model:
    if target.endswith(".py"):
        found = [
            value
            for value in run_file(target, "env.model").values()
            if inspect.isclass(value) and issubclass(value, Model) and value.__module__.startswith("saferl_user_")
        ]
        require(
            len(found) == 1,
            f"env.model: {target} defines {len(found)} subclasses of saferl.Model. "
            f"Define exactly one, or name it as {target}:ClassName.",
        )
        chosen = found[0]
    else:
        chosen = resolve(target, "env.model")
    try:
        model = chosen() if inspect.isclass(chosen) else chosen
    except Exception as error:
        raise SafeRLError(f"env.model: cannot create {target} ({type(error).__name__}: {error}).") from error
    if not isinstance(model, Model):
        raise SafeRLError(f"env.model: {target} is not a subclass of saferl.Model.")
    return model
