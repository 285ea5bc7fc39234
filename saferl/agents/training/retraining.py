"""Training under a penalty, going on from an earlier agent."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from saferl.agents.sb3.file import read_zip
from saferl.agents.sb3.inert import as_array, read_pickle
from saferl.agents.sb3.vec_normalize import find_statistics
from saferl.agents.settings import DqnSettings, FileSettings, PpoSettings
from saferl.agents.training.step_signals import step_signals
from saferl.core.arrays import Array, Floats
from saferl.core.digest import digest
from saferl.core.network import Network

#: As a share of the noise that a new agent starts with.
_LEAST_NOISE = 0.6
_RETURN_HISTORY = 10_000


class Penalty(Protocol):
    signals: tuple[str, ...]
    #: Changes whenever the penalty does.
    fingerprint: str

    def __call__(self, signals: Mapping[str, Floats]) -> Floats:
        """What to take from the reward of each step, given the signals of the position that it led to."""


@dataclass(frozen=True, eq=False)
class Retraining:
    penalty: Penalty
    #: A Stable-Baselines3 zip with the same network, or None to start afresh.
    origin: FileSettings | None

    @property
    def signals(self) -> tuple[str, ...]:
        return (*self.penalty.signals, "terminated")

    @property
    def fingerprint(self) -> str:
        files = files_of(self.origin) if self.origin else []
        return repr((self.penalty.fingerprint, [digest(file.read_bytes()) for file in files]))

    def charge(self, signals: Mapping[str, Floats], gamma: float) -> Floats:
        """A terminal state is paid for as if it lasted. Otherwise ending the episode would be a way out."""
        return self.penalty(signals) / np.where(signals["terminated"] > 0, max(1 - gamma, 0.01), 1.0)


class Penalised(VecEnvWrapper):
    def __init__(self, venv: VecEnv, retraining: Retraining, gamma: float) -> None:
        super().__init__(venv)
        self._retraining, self._gamma = retraining, gamma

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> tuple[Any, Array, Array, Any]:
        observations, rewards, ended, infos = self.venv.step_wait()
        signals = step_signals(self.venv, infos, self._retraining.signals)
        return observations, rewards - self._retraining.charge(signals, self._gamma), ended, infos


def files_of(source: FileSettings) -> list[Path]:
    """The agent's file and, if it has them, its statistics."""
    return [path for path in (Path(source.path), find_statistics(Path(source.path), source.normalize_path)) if path]


def continue_from(origin: FileSettings, model: BaseAlgorithm) -> None:
    """Takes over weights and running statistics. The files are read as data, so that no code in them runs."""
    path, *statistics = files_of(origin)
    weights = {name: torch.tensor(value) for name, value in read_zip(path).weights.items()}
    if "log_std" in weights:
        # A finished agent has too little noise left to find other ways.
        fresh = model.policy.state_dict()["log_std"].cpu()
        weights["log_std"] = torch.maximum(weights["log_std"], fresh + math.log(_LEAST_NOISE))
    model.policy.load_state_dict(weights)
    if (normalizer := model.get_vec_normalize_env()) is None or not statistics:
        return
    saved = read_pickle(statistics[0].read_bytes()).state
    pairs = [(normalizer.ret_rms, saved["ret_rms"])]
    if isinstance(normalizer.obs_rms, dict):
        pairs += [(moments, saved["obs_rms"][key]) for key, moments in normalizer.obs_rms.items()]
    else:
        pairs.append((normalizer.obs_rms, saved["obs_rms"]))
    for moments, old in pairs:
        for name in ("mean", "var"):
            values = as_array(old.state[name])
            # Under a shield, a DQN's observation ends in the mask, which has no saved statistics.
            getattr(moments, name).flat[: values.size] = values
        moments.count = float(as_array(old.state["count"]))
    # The penalty changes the scale of returns, which a long history would hide.
    normalizer.ret_rms.count = min(normalizer.ret_rms.count, _RETURN_HISTORY)


def recipe_of(
    source: FileSettings, network: Network | None, dqn: DqnSettings, ppo: PpoSettings
) -> DqnSettings | PpoSettings | None:
    """`dqn` or `ppo`, fitted to the agent in this file. None unless saferl's training builds that very network."""
    path = Path(source.path)
    if network is None or path.suffix.lower() != ".zip":
        return None
    saved, hidden = read_zip(path), tuple(len(layer.bias) for layer in network.layers[:-1])
    activation, normalize = network.layers[0].activation.name.lower(), network.normalization is not None
    if any(name.startswith("q_net.") for name in saved.weights) and activation == "relu":
        return replace(dqn, hidden=hidden, normalize=normalize)
    critic = [len(bias) for name, bias in saved.weights.items() if re.fullmatch(r"mlp_extractor.value_net.+bias", name)]
    shared = any("shared_net" in name for name in saved.weights)
    if hidden and tuple(critic) == hidden and activation in ("tanh", "relu") and not (shared or saved.use_sde):
        return replace(ppo, hidden=hidden, normalize=normalize, activation=activation)  # type: ignore[arg-type]
    return None
