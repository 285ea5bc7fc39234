import json
import pickle
import sys
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch

from saferl.agents.factory import make_agent
from saferl.agents.settings import FileSettings
from saferl.envs.factory import make_environment
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop

AGENTS = [
    ("a2c/CartPole-v1", "cartpole", 500, 0),
    ("dqn/CartPole-v1", "cartpole", 500, 0),
    ("ppo/CartPole-v1", "cartpole", 500, 0),
    ("dqn/MountainCar-v0", "mountaincar", -100, 3),
    ("ppo/MountainCar-v0", "mountaincar", -111, 3),
    ("sac/Pendulum-v1", "pendulum", -153, 10),
]


def reference_policy(path, env):
    """Stable-Baselines3's own policy. Its `load` would need the retired package gym."""
    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
        weights = torch.load(archive.open("policy.pth"), weights_only=True, map_location="cpu")
    arguments = {key: data["policy_kwargs"][key] for key in ("net_arch", "use_sde") if key in data["policy_kwargs"]}
    kind = getattr(sb3, path.parent.name.upper()).policy_aliases["MlpPolicy"]
    policy = kind(env.observation_space, env.action_space, lambda _: 0.0, **arguments)
    policy.load_state_dict(weights)
    return policy


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("name", "env_name", "expected", "tolerance"), AGENTS)
def test_zoo_agent_acts_as_in_stable_baselines3(zoo, act, monkeypatch, name, env_name, expected, tolerance):
    env, path = make_environment(env_name), zoo / f"{name}.zip"
    policy = make_agent(env, path)
    assert policy.network is not None
    traces = rollout(Loop(env, policy), 500, signals=["reward", *env.observation_names], workers=1)
    assert traces.total("reward").mean() == pytest.approx(expected, abs=tolerance)

    seen = inputs = np.column_stack([traces[name][::11] for name in env.observation_names]).astype(np.float32)
    if (statistics := zoo / name / "vecnormalize.pkl").exists():
        for module in ("", ".spaces", ".spaces.box", ".spaces.discrete"):
            monkeypatch.setitem(sys.modules, f"gym{module}", sys.modules[f"{gym.__name__}{module}"])
        monkeypatch.setattr("numpy.random._pickle.__randomstate_ctor", lambda _: np.random.RandomState())
        inputs = pickle.loads(statistics.read_bytes()).normalize_obs(seen)
    reference = reference_policy(path, env)
    theirs, _ = reference.predict(inputs, deterministic=True)
    decided = np.ones(len(seen), bool)
    if name.startswith("dqn"):
        # Where the best two values are a few roundings apart, the order of summation picks the action.
        best, second = reference.q_net(torch.from_numpy(inputs)).detach().topk(2).values.numpy().T
        decided = best - second > 4 * np.spacing(np.abs(best))
    assert decided.mean() > 0.998
    np.testing.assert_allclose(act(policy, seen)[decided], theirs[decided], atol=1e-4)


def test_mountaincar_ppo_fails_without_its_statistics(zoo):
    env = make_environment("mountaincar")
    policy = make_agent(env, FileSettings(str(zoo / "ppo" / "MountainCar-v0"), normalize_path="none"))
    assert rollout(Loop(env, policy), 50, workers=1).total("reward").mean() == -200
