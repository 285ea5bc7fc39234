"""Shields as files: NumPy archives without pickles."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from saferl.core.arrays import Array
from saferl.core.errors import SafeRLError, require
from saferl.envs.environment import Environment, time_limit
from saferl.envs.finite_env import OUTSIDE_INFO
from saferl.envs.finite_simulator import state_of
from saferl.envs.gym_simulator import GymEnv
from saferl.envs.readout import Readout
from saferl.envs.shield_wrapper import ShieldWrapper
from saferl.envs.toy_text import finite_model_of
from saferl.finite.labels import Labels
from saferl.finite.model import FiniteModel
from saferl.finite.product import Product
from saferl.finite.tracker import Tracker
from saferl.shield.finite_shield import FiniteShield, GameShield, ProbabilisticShield, Solved
from saferl.shield.settings import ShieldSettings

FORMAT = 1
FILE_NAME = "shield.npz"
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)
_KINDS: dict[str, Callable[..., FiniteShield]] = {"game": GameShield, "probabilistic": ProbabilisticShield}


def save_shield(shield: FiniteShield, path: Path) -> None:
    tracker = shield.product.tracker
    header = {
        "format": FORMAT,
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
    with path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, header=json.dumps(header), **arrays, **shield.solved.tables)


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """By renaming, so that the other jobs of a sweep never read half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_file = path.with_suffix(f".{os.getpid()}.npz")
    write(partial_file)
    partial_file.replace(path)


def cached_array(cache: Path | None, key: str, compute: Callable[[], Array]) -> tuple[Array, bool]:
    """And whether the cache had it. `key` covers the code that computes it. A damaged entry is computed again."""
    if cache is None:
        return compute(), False
    path = cache / "shields" / f"{key}.npz"
    with suppress(*_UNREADABLE), path.open("rb") as file:
        return np.load(file)["array"], True
    array = compute()
    write_whole(path, lambda target: np.savez_compressed(target, array=array))
    return array, False


def load_shield(env: Environment, path: Path | str) -> FiniteShield:
    """For a `Loop`."""
    return _load(Path(path), env.require_finite("A saved shield"), env.max_steps, env.fingerprint)


def load_wrapper(env: GymEnv, path: Path | str) -> ShieldWrapper:
    """A saved shield around the result of `gymnasium.make`. Other wrappers go around this one."""
    try:
        model = finite_model_of(env)
    except SafeRLError as reason:
        raise SafeRLError(
            f"A shield cannot follow this environment: {reason}. Put it directly around the result of gymnasium.make."
        ) from reason
    shield = _load(Path(path), model, time_limit(env), "")
    entries = {name: ((name,), 0) for name in model.events if name not in OUTSIDE_INFO}
    readout = Readout(shield.signals, env.observation_space, env.action_space, entries, None, model)
    return ShieldWrapper(env, shield, readout, lambda instance: state_of([instance])[0])


def _load(path: Path, model: FiniteModel, limit: int | None, made_for: str) -> FiniteShield:
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
        header = json.loads(str(arrays.pop("header")))
        require(
            header["format"] == FORMAT,
            f"{path} has format {header['format']}, but this saferl reads format {FORMAT}. Upgrade saferl.",
        )
        # A formula that the end of an episode can violate is kept only under the time limit that the shield knew.
        timed = header["clock"] or not arrays["accepts"].all()
        require(
            header["model"] == model.fingerprint and (not timed or header["clock"] == (limit or 0)),
            f"{path} is the shield of another environment. Use the map and the settings that it was made for.",
        )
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
    except _UNREADABLE as error:
        raise SafeRLError(f"{path} is not a shield saved by saferl: {error}") from error
