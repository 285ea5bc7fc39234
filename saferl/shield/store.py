"""Saves a shield, and loads it for a loop or around a Gymnasium environment."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from saferl.core.errors import SafeRLError
from saferl.envs.environment import Environment
from saferl.envs.finite.env import OUTSIDE_INFO
from saferl.envs.finite.simulator import state_of
from saferl.envs.finite.toy_text import finite_model_of
from saferl.envs.gym_simulator import GymEnv
from saferl.envs.model import Model
from saferl.envs.probing import time_limit
from saferl.envs.readout import Readout
from saferl.envs.shield_wrapper import ShieldWrapper
from saferl.finite.formula_table import Tracker
from saferl.finite.labels import Labels
from saferl.finite.model import FiniteModel
from saferl.finite.product import Product
from saferl.shield.archive import Archive, reading_shield
from saferl.shield.finite_shield import FiniteShield, GameShield, ProbabilisticShield, Solved
from saferl.shield.grid.loading import load_grid_shield, load_grid_wrapper
from saferl.shield.grid.shield import GRID_KIND, GridShield
from saferl.shield.settings import ShieldSettings

_KINDS: dict[str, Callable[..., FiniteShield]] = {"game": GameShield, "probabilistic": ProbabilisticShield}


def save_shield(shield: FiniteShield | GridShield, path: Path | str) -> None:
    if isinstance(shield, GridShield):
        shield.save(Path(path))
        return
    tracker = shield.product.tracker
    header = {
        "kind": shield.name,
        "signals": tracker.labels.signals,
        "play_on": tracker.labels.play_on,
        "mode": shield.mode,
        "penalty": shield.penalty,
        "model": shield.product.model.fingerprint,
        "clock": tracker.clock,
        "metrics": shield.solved.metrics,
    }
    arrays = {"first": tracker.first, "following": tracker.following, "accepts": tracker.accepts}
    Archive(Path(path), header, {**arrays, **shield.solved.tables}).write()


def load_shield(env: Environment, path: Path | str) -> FiniteShield | GridShield:
    """For a `Loop`."""
    with reading_shield(Path(path)) as saved:
        if saved.header["kind"] == GRID_KIND:
            return load_grid_shield(env, saved)
        return _load_finite(saved, env.require_finite("This saved shield"), env.max_steps, env.fingerprint)


def load_wrapper(env: GymEnv, path: Path | str, model: Model | None = None) -> ShieldWrapper:
    """A saved shield around the result of `gymnasium.make`. Other wrappers go around this one.

    The file holds no code, so a shield that was made from a model of your own needs that `model` again.
    """
    with reading_shield(Path(path)) as saved:
        if saved.header["kind"] == GRID_KIND:
            return load_grid_wrapper(env, saved, model)
        return _finite_wrapper(env, saved)


def _finite_wrapper(env: GymEnv, saved: Archive) -> ShieldWrapper:
    try:
        model = finite_model_of(env)
    except SafeRLError as reason:
        raise SafeRLError(
            f"A shield cannot follow this environment: {reason}. Put it directly around the result of gymnasium.make."
        ) from reason
    shield = _load_finite(saved, model, time_limit(env), "")
    entries = {name: ((name,), 0) for name in model.events if name not in OUTSIDE_INFO}
    readout = Readout(shield.signals, env.observation_space, env.action_space, entries, None, model)
    return ShieldWrapper(env, shield, readout, lambda instance: state_of([instance])[0])


def _load_finite(saved: Archive, model: FiniteModel, limit: int | None, made_for: str) -> FiniteShield:
    _, header, arrays = saved
    # A formula that the end of an episode can violate is kept only under the time limit that the shield knew.
    timed = header["clock"] or not arrays["accepts"].all()
    if header["model"] != model.fingerprint or (timed and header["clock"] != (limit or 0)):
        raise saved.misplaced("Use the map and the settings that it was made for.")
    labels = Labels.of(model, header["signals"], play_on=header["play_on"])
    tracker = Tracker(labels, arrays.pop("first"), arrays.pop("following"), arrays.pop("accepts"), header["clock"])
    product = Product(model, tracker)
    # The kernels do not check their indices.
    if (
        tracker.following.shape != (len(tracker.accepts), labels.count)
        or np.any(np.append(tracker.following, tracker.first) >= len(tracker.accepts))
        or ("winning" in arrays and 8 * len(arrays["winning"]) < product.size)
    ):
        raise ValueError("its tables do not fit each other")
    settings = ShieldSettings(header["mode"], penalty=header["penalty"])
    return _KINDS[header["kind"]](product, settings, made_for, Solved(arrays, header["metrics"]))
