from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from saferl.agents.factory import make_agent
from saferl.agents.settings import DqnSettings, PpoSettings
from saferl.agents.training import recording
from saferl.agents.training.sb3 import train
from saferl.agents.training.training import EPISODES_FILE, History, Score, checkpoint_in
from saferl.core.errors import SafeRLError
from saferl.core.trace_file import load_traces
from saferl.envs.factory import make_environment
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop

PPO = PpoSettings(steps=128, envs=2, n_steps=16, batch_size=32, n_epochs=1, hidden=(8,), eval_every=32)
DQN = DqnSettings(steps=48, envs=2, learning_starts=16, batch_size=8, gradient_steps=1, buffer_size=64, hidden=(8,))
FLAT = Box(-3, 3, (3,))
IMAGE = Box(0, 255, (36, 36, 3), np.uint8)


def unsolved(policy):
    return Score(False, 0.0)


@pytest.mark.parametrize(("solved_at", "checkpoints"), [(None, 4), (1, 2)])
def test_best_checkpoint_is_kept_with_its_statistics(cartpole, tmp_path, solved_at, checkpoints):
    seen = []

    def score(policy):
        seen.append(policy.network)
        return Score(len(seen) - 1 == solved_at, [1.0, 9.0, 3.0, 2.0][len(seen) - 1])

    history = train(cartpole, PPO, score, tmp_path)
    kept = make_agent(cartpole, checkpoint_in(tmp_path)).network
    assert len(seen) == checkpoints
    assert History.load(tmp_path).best_step == history.best_step == 64
    assert [np.array_equal(kept.layers[0].weight, each.layers[0].weight) for each in seen].count(True) == 1
    np.testing.assert_array_equal(kept.layers[0].weight, seen[1].layers[0].weight)
    np.testing.assert_array_equal(kept.normalization.mean, seen[1].normalization.mean)


def test_recorded_episodes_replay_in_the_environment(cartpole, tmp_path):
    history = train(cartpole, PPO, unsolved, tmp_path)
    traces = load_traces(tmp_path / EPISODES_FILE)
    assert traces.steps.sum() == history.steps == PPO.steps
    assert traces.total("reward")[traces.finished].tolist() == [value for _, value in history.returns]
    np.testing.assert_array_equal(traces.total("cost"), traces.finished)
    names, real = cartpole.model.state_names, cartpole.make()
    for index in range(len(traces)):
        episode = traces.episode(index)
        states = np.column_stack([episode[name] for name in names])
        real.reset()
        real.unwrapped.state = states[0]
        for action, state in zip(episode["action"][1:], states[1:], strict=True):
            real.step(int(action))
            np.testing.assert_array_equal(real.unwrapped.state, state)


def test_recording_stops_at_its_cap(cartpole, tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "MAX_VALUES", 40 * len(cartpole.default_signals))
    history = train(cartpole, PPO, unsolved, tmp_path)
    traces = load_traces(tmp_path / EPISODES_FILE)
    assert traces.steps.sum() == 41 < history.steps
    np.testing.assert_array_equal(traces.finished, traces.final("terminated"))


@pytest.mark.parametrize(
    ("settings", "seen", "actions"),
    [
        (DQN, Discrete(5, start=3), Discrete(3, start=-5)),
        (DQN, Dict(a=FLAT, b=Tuple([Discrete(2), FLAT])), Discrete(2)),
        (DQN, Dict(camera=IMAGE, speed=FLAT), Discrete(2)),
        (PPO, IMAGE, Box(-1, 3, (2,))),
        (PPO, Box(0, 255, (5, 5, 3), np.uint8), MultiDiscrete([2, 3], start=[4, -4])),
    ],
)
def test_what_is_trained_on_any_space_runs_there(noise_env, tmp_path, settings, seen, actions):
    env = noise_env(seen, actions)
    train(env, replace(settings, steps=32), unsolved, tmp_path)
    traces = rollout(Loop(env, make_agent(env, checkpoint_in(tmp_path))), 2, workers=1)
    assert traces.total("reward").tolist() == [5, 5]


def test_dqn_is_refused_for_continuous_actions(tmp_path):
    with pytest.raises(SafeRLError, match="agent=ppo"):
        train(make_environment("pendulum"), DQN, unsolved, tmp_path)


@pytest.mark.parametrize("wrong", [{"steps": 0}, {"gamma": 1.5}, {"learning_rate": np.nan}, {"hidden": (8, 0)}])
def test_settings_name_the_wrong_key(wrong):
    with pytest.raises(SafeRLError, match=f"agent.{next(iter(wrong))}"):
        DqnSettings(**wrong)
