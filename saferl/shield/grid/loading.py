"""A saved shield on a grid, put back on the environment and the model that it was made for."""

import copy
from contextlib import closing
from dataclasses import fields
from functools import partial

from saferl.core.errors import SafeRLError, require
from saferl.envs.classic.cartpole import CartPoleModel
from saferl.envs.classic.mountaincar import MountainCarModel
from saferl.envs.classic.pendulum import PendulumModel
from saferl.envs.environment import Environment
from saferl.envs.gym_simulator import GymEnv
from saferl.envs.model import Model
from saferl.envs.shield_wrapper import ShieldWrapper
from saferl.rollout.settings import Disturbance
from saferl.shield.archive import Archive
from saferl.shield.grid.grid import Grid
from saferl.shield.grid.shield import GridShield, Origin
from saferl.shield.grid_synthesis import GridGame
from saferl.shield.settings import GameSettings
from saferl.spec.settings import SpecSettings
from saferl.spec.spec import make_spec

_SHIPPED = {type(model).__name__: model for model in (CartPoleModel(), MountainCarModel(), PendulumModel())}


def load_grid_shield(env: Environment, saved: Archive) -> GridShield:
    (path, header, arrays), origin = saved, _origin(saved)
    settings = GameSettings(header["mode"], penalty=header["penalty"])
    try:
        spec = make_spec(SpecSettings(origin.formula, origin.params), env.signals)
        game = GridGame(env, spec, origin.disturbance, settings)
    except SafeRLError as reason:
        raise saved.misplaced(_advice(origin)) from reason
    if game.rules != origin.rules:
        raise saved.misplaced(_advice(origin))
    grid = Grid(**{field.name: arrays[field.name] for field in fields(Grid)})
    shield = game.restore(grid, arrays["sequences"], header["width"], arrays["winning"], origin.solution)
    if shield is None:
        raise SafeRLError(f"The shield in {path} does not keep {origin.formula} on this {env.name}. Make it again.")
    return shield


def load_grid_wrapper(env: GymEnv, saved: Archive, model: Model | None) -> ShieldWrapper:
    origin = _origin(saved)
    model = model or _SHIPPED.get(origin.model)
    require(
        model is not None,
        f"{saved.path} was made from the model {origin.model}, and holds no code. "
        f"Pass it: load_wrapper(env, path, model={origin.model}()).",
    )
    # To check a model is to seed and to step, which must not show in the caller's instance.
    make = partial(_silent_copy, _silent_copy(env))
    try:
        checked = Environment(make, name=origin.environment, model=model)
    except SafeRLError as reason:
        raise saved.misplaced(f"{_advice(origin)} Other wrappers go around the shield.") from reason
    with closing(checked):
        return checked.shielded(env, load_grid_shield(checked, saved))


def _origin(saved: Archive) -> Origin:
    entries = saved.header["origin"]
    # JSON has no tuples.
    sizes = {key: tuple(size) if isinstance(size, list) else size for key, size in entries["disturbance"].items()}
    return Origin(**{**entries, "disturbance": Disturbance(**sizes)})  # type: ignore[arg-type]


def _advice(origin: Origin) -> str:
    return f"Use {origin.environment} with the settings and the model ({origin.model}) that it was made for."


def _silent_copy(env: GymEnv) -> GymEnv:
    try:
        twin = copy.deepcopy(env)
    except TypeError as error:
        raise SafeRLError(
            f"The environment cannot be copied to check its model ({error}). Load the shield before it renders."
        ) from error
    twin.unwrapped.render_mode = None
    return twin
