import base64
import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from sb3_contrib import QRDQN, TQC, RecurrentPPO
from scipy.stats import ks_2samp
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from saferl.agents.factory import make_agent
from saferl.agents.network_policy import NetworkPolicy
from saferl.agents.sb3.inert import as_array, read_pickle
from saferl.agents.settings import FileSettings
from saferl.agents.task import examples
from saferl.core.arrays import take_rows
from saferl.core.errors import SafeRLError
from saferl.core.random import Draws, episode_keys

FLAT = Box(-3, 3, (3,))
IMAGE = Box(0, 255, (36, 36, 3), np.uint8)
MIXED = Dict([("z", FLAT), ("a", Discrete(3)), ("m", MultiDiscrete([2, 3])), ("b", MultiBinary(2))])
CHOICE = Discrete(3)
TORQUE = Box(np.float32([-2, 0]), np.float32([2, 5]))
SDE = {"use_sde": True}


def saved(algorithm, env, path, *, use_sde=False, vector=None, **arguments):
    """An untrained agent, with weights large enough to reach every clip and limit."""
    space = env.observation_space
    kind = "MultiInput" if isinstance(space, Dict) else "Cnn" if space == IMAGE else "Mlp"
    options = {"buffer_size": 1} if algorithm in (DQN, QRDQN, SAC, TQC, TD3, DDPG) else {}
    model = algorithm(
        arguments.pop("policy", kind + ("LstmPolicy" if algorithm is RecurrentPPO else "Policy")),
        vector or env.make(),
        policy_kwargs={"net_arch": [8, 8]} | arguments,
        seed=0,
        device="cpu",
        **options | (SDE if use_sde else {}),
    )
    for parameter in model.policy.parameters():
        nn.init.normal_(parameter, std=0.1 if parameter.numel() > 2000 else 0.6)
    model.save(path)
    return model


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


# "network" is promised to verifiers, "fast" is a perceptron behind an encoding, "box" a black box.
@pytest.mark.parametrize(
    ("algorithm", "seen", "actions", "options", "kind"),
    [
        (DQN, FLAT, CHOICE, {"activation_fn": nn.Sigmoid}, "network"),
        (A2C, Box(-3, 3, (2, 2), np.float64), CHOICE, {"net_arch": []}, "network"),
        (PPO, FLAT, TORQUE, {"activation_fn": nn.ReLU, "net_arch": {"pi": [5], "vf": [4, 4]}}, "network"),
        (PPO, FLAT, TORQUE, SDE | {"squash_output": True}, "network"),
        (SAC, FLAT, TORQUE, {}, "network"),
        (SAC, FLAT, TORQUE, SDE, "network"),
        (SAC, FLAT, TORQUE, SDE | {"clip_mean": 0.3}, "network"),
        (SAC, FLAT, TORQUE, SDE | {"clip_mean": 0.0}, "network"),
        (TQC, FLAT, TORQUE, {}, "network"),
        (TD3, FLAT, TORQUE, {}, "network"),
        (DDPG, FLAT, TORQUE, {"activation_fn": nn.Tanh}, "network"),
        (DQN, Discrete(16), CHOICE, {}, "fast"),
        (PPO, MIXED, CHOICE, {}, "fast"),
        (PPO, FLAT, CHOICE, {"activation_fn": nn.ELU}, "box"),
        (SAC, FLAT, TORQUE, SDE | {"activation_fn": nn.LeakyReLU}, "box"),
        (PPO, FLAT, MultiDiscrete([2, 4]), {}, "box"),
        (PPO, FLAT, MultiBinary(3), {}, "box"),
        (PPO, Box(0, 255, (4, 4, 1), np.uint8), CHOICE, {}, "box"),
        (DQN, IMAGE, CHOICE, {"features_extractor_kwargs": {"features_dim": 8}}, "box"),
        (PPO, Dict(camera=IMAGE, speed=FLAT), TORQUE, {}, "box"),
        (QRDQN, FLAT, CHOICE, {"n_quantiles": 3}, "box"),
    ],
)
def test_same_actions_as_stable_baselines3(noise_env, act, tmp_path, algorithm, seen, actions, options, kind):
    env = noise_env(seen, actions)
    model = saved(algorithm, env, tmp_path / "agent.zip", **options)
    policy = cloudpickle.loads(cloudpickle.dumps(make_agent(env, tmp_path / "agent.zip")))
    assert kind == ("network" if policy.network else "fast" if isinstance(policy, NetworkPolicy) else "box")
    observations = examples(seen, 64)
    theirs, _ = model.predict(observations, deterministic=True)
    np.testing.assert_allclose(act(policy, observations), theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "actions", "options"),
    [
        (PPO, CHOICE, {}),
        (DQN, CHOICE, {}),
        (DQN, CHOICE, {"activation_fn": nn.ELU}),
        (PPO, TORQUE, {}),
        (PPO, TORQUE, SDE | {"use_expln": True, "full_std": False}),
        (SAC, TORQUE, {}),
        (SAC, TORQUE, SDE | {"clip_mean": 0.3}),
        (PPO, TORQUE, SDE | {"activation_fn": nn.ELU}),
    ],
)
def test_samples_follow_the_agents_distribution(noise_env, act, tmp_path, algorithm, actions, options):
    env, path, count = noise_env(FLAT, actions), tmp_path / "agent.zip", 600
    model = saved(algorithm, env, path, **options)
    if algorithm is DQN:
        model.exploration_rate = 0.5
        model.save(path)
    policy = make_agent(env, FileSettings(str(path), deterministic=False))
    observations = np.tile(np.float32([0.3, -0.2, 0.1]), (count, 1))
    if model.use_sde:
        model.policy.reset_noise(count)
    theirs = [model.predict(row)[0] for row in observations] if algorithm is DQN else model.predict(observations)[0]
    ours = act(policy, observations)
    assert not policy.deterministic
    assert len(np.unique(ours)) > 1
    assert np.all(ks_2samp(ours, theirs, method="asymp").pvalue > 1e-3)
    np.testing.assert_array_equal(act(policy, observations, rows=[7, 3]), ours[[7, 3]])


def test_recurrent_agent_keeps_one_state_an_episode(noise_env, tmp_path):
    env = noise_env(FLAT, TORQUE)
    model = saved(RecurrentPPO, env, tmp_path / "agent.zip", lstm_hidden_size=6, n_lstm_layers=2)
    policy = make_agent(env, tmp_path / "agent.zip")
    memory, state, running = policy.initial_memory(4), None, np.arange(4)
    for observations in examples(FLAT, 12).reshape(3, 4, 3):
        theirs, state = model.predict(observations, state, deterministic=True)
        ours, memory = policy.act(observations[running], memory, Draws(episode_keys(0, "test", running)))
        np.testing.assert_allclose(ours, theirs[running], atol=1e-5)
        running, memory = running[1:], take_rows(memory, np.arange(1, len(running)))


def test_old_shared_layers_come_first(noise_env, act, tmp_path):
    env, path = noise_env(FLAT, TORQUE), tmp_path / "agent.zip"
    model = saved(PPO, env, path)
    renamed = {
        name.replace("policy_net.0", "shared_net.0").replace("policy_net.2", "policy_net.0"): weight
        for name, weight in model.policy.state_dict().items()
    }
    torch.save(renamed, buffer := io.BytesIO())
    rewrite(path, "policy.pth", lambda _: buffer.getvalue())
    observations = examples(FLAT, 32)
    theirs, _ = model.predict(observations, deterministic=True)
    np.testing.assert_allclose(act(make_agent(env, path), observations), theirs, atol=1e-5)


def test_spaces_that_do_not_start_at_zero(noise_env, act, tmp_path):
    model = saved(DQN, noise_env(Discrete(9), CHOICE), tmp_path / "agent.zip")
    policy = make_agent(noise_env(Discrete(9, start=5), Discrete(3, start=-1)), tmp_path / "agent.zip")
    np.testing.assert_array_equal(act(policy, np.arange(5, 14)), model.predict(np.arange(9), deterministic=True)[0] - 1)
    saved(DQN, noise_env(FLAT, CHOICE), tmp_path / "agent.zip")
    assert make_agent(noise_env(FLAT, Discrete(3, start=-1)), tmp_path / "agent.zip").network is None


@pytest.mark.parametrize(
    ("seen", "keys", "agent", "statistics"),
    [
        (FLAT, None, "agent.zip", "agent/vecnormalize.pkl"),
        (FLAT, None, "agent.zip", "my env.pkl"),
        (FLAT, None, "rl_model_500_steps.zip", "rl_model_vecnormalize_500_steps.pkl"),
        (Dict(a=FLAT, b=FLAT, c=Discrete(2)), ["b"], "agent.zip", "vec_normalize.pkl"),
    ],
)
def test_statistics_are_found_and_applied(noise_env, act, tmp_path, seen, keys, agent, statistics):
    env = noise_env(seen, TORQUE)
    vector = VecNormalize(DummyVecEnv([env.make]), norm_obs_keys=keys, clip_obs=1.2)
    moments = vector.obs_rms[keys[0]] if keys else vector.obs_rms
    moments.mean, moments.var = np.array([1.0, -1.0, 0.5]), np.array([4.0, 0.25, 9.0])
    model = saved(PPO, env, tmp_path / agent, vector=vector)
    (tmp_path / statistics).parent.mkdir(exist_ok=True)
    vector.save(tmp_path / statistics)
    # Another agent's statistics, and a pickle of something else.
    (tmp_path / "rl_model_900_steps.zip").touch()
    (tmp_path / "rl_model_vecnormalize_900_steps.pkl").touch()
    (tmp_path / "replay_buffer.pkl").write_bytes(pickle.dumps([1]))
    observations = examples(seen, 64)
    theirs, _ = model.predict(vector.normalize_obs(observations), deterministic=True)
    np.testing.assert_allclose(act(make_agent(env, tmp_path / agent), observations), theirs, atol=1e-5)


@pytest.fixture
def plain(noise_env, tmp_path):
    env = noise_env(FLAT, TORQUE)
    saved(TD3, env, tmp_path / "agent.zip")
    return env, tmp_path / "agent.zip"


def test_unclear_statistics_are_refused(noise_env, plain):
    env, path = plain
    VecNormalize(DummyVecEnv([noise_env(Box(-1, 1, (5,)), TORQUE).make])).save(path.with_name("first.pkl"))
    with pytest.raises(SafeRLError, match=r"shape \(5,\).*agent.normalize_path"):
        make_agent(env, path)
    shutil.copy(path.with_name("first.pkl"), path.with_name("second.pkl"))
    with pytest.raises(SafeRLError, match=r"Several files.*first.pkl.*second.pkl"):
        make_agent(env, path)
    assert make_agent(env, FileSettings(str(path), "none")).network.normalization is None


class Hostile:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


@pytest.mark.parametrize("place", ["statistics", "policy.pth", "policy_class", "policy_kwargs", "observation_space"])
def test_loading_runs_no_code(plain, place):
    env, path = plain
    marker = path.with_name("marker")
    payload = pickle.dumps(Hostile(marker))
    if place == "statistics":
        path.with_name("vecnormalize.pkl").write_bytes(payload)
    elif place == "policy.pth":
        torch.save({"weight": Hostile(marker)}, buffer := io.BytesIO())
        rewrite(path, place, lambda _: buffer.getvalue())
    else:
        entry = {place: {":serialized:": base64.b64encode(payload).decode()}}
        rewrite(path, "data", lambda data: json.dumps(json.loads(data) | entry))
    with pytest.raises(SafeRLError):
        make_agent(env, path)
    assert not marker.exists()
    pickle.loads(payload)
    assert marker.exists()


def test_classes_of_the_users_own_are_refused_even_without_weights(plain):
    class Doubling(FlattenExtractor):
        def forward(self, observations):
            return 2 * observations

    class ReLU(nn.Module):
        def forward(self, values):
            return values.abs()

    class Own(ActorCriticPolicy):
        pass

    env, path = plain
    for options in ({"features_extractor_class": Doubling}, {"activation_fn": ReLU}, {"policy": Own}):
        saved(PPO, env, path, **options)
        with pytest.raises(SafeRLError, match="agent=python"):
            make_agent(env, path)


def test_files_and_environments_that_do_not_fit(noise_env, plain):
    env, path = plain
    wider = noise_env(Box(-9, 9, (3,)), TORQUE)
    for other, settings, message in [
        (noise_env(Box(-3, 3, (4,)), TORQUE), path, "trained on the observations.*Choose the environment"),
        (wider, path, "agent.check_bounds=false"),
        (noise_env(FLAT, Box(-1, 1, (2,))), path, "trained on the actions"),
        (noise_env(FLAT, CHOICE), path, "trained on the actions"),
        (env, FileSettings(str(path), deterministic=False), "no distribution"),
        (env, FileSettings(str(path), "absent.pkl"), "agent.normalize_path: there is no file"),
        (env, path.with_name("agnet.zip"), "Did you mean 'agent.zip'"),
    ]:
        with pytest.raises(SafeRLError, match=message):
            make_agent(other, settings)
    assert make_agent(wider, FileSettings(str(path), check_bounds=False)).network is not None
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(SafeRLError, match="truncated"):
        make_agent(env, path)


@given(
    arrays.arrays(st.one_of(arrays.floating_dtypes(), arrays.integer_dtypes()), arrays.array_shapes(min_dims=0)),
    st.sampled_from([3, 4, 5]),
)
def test_inert_arrays_equal_unpickled_ones(array, protocol):
    for value in (array, array.T, array.flat[0]):
        np.testing.assert_array_equal(as_array(read_pickle(pickle.dumps(value, protocol))), value)
