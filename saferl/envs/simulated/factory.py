"""From settings to a simulation, and to its environment."""

from collections.abc import Callable
from functools import partial

from saferl.core.importing import resolve
from saferl.envs.environment import Environment
from saferl.envs.simulated.settings import (
    ExampleSettings,
    RemoteSettings,
    SimulationSettings,
    SimulatorSettings,
    Walk1dSettings,
)
from saferl.envs.simulation import Simulation
from saferl.envs.simulation_env import SimulationEnvironment

_EXAMPLES = {
    "walk2d": "saferl.envs.simulated.examples:Walk2d",
    "pedestrian": "saferl.envs.simulated.examples:Pedestrian",
    "collision": "saferl.envs.simulated.collision:Collision",
}


def simulation_maker(settings: Walk1dSettings | ExampleSettings | SimulatorSettings) -> Callable[[], Simulation]:
    if isinstance(settings, Walk1dSettings):
        return partial(resolve("saferl.envs.simulated.examples:Walk1d", "env"), settings.threshold, settings.horizon)
    if isinstance(settings, ExampleSettings):
        return partial(resolve(_EXAMPLES[settings.name], "env"))
    return partial(resolve(settings.target, "env.target"), **settings.kwargs)


def make_simulation_environment(settings: SimulationSettings) -> Environment:
    if isinstance(settings, RemoteSettings):
        from saferl.envs.simulated.remote_backend import RemoteBackend

        return SimulationEnvironment(partial(RemoteBackend, settings), "remote", repr(settings))
    if isinstance(settings, SimulatorSettings):
        return SimulationEnvironment.of(simulation_maker(settings), name=settings.target)
    name = "walk1d" if isinstance(settings, Walk1dSettings) else settings.name
    return SimulationEnvironment.of(simulation_maker(settings), name=name, hidden=settings.form == "black")
