from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

from saferl.agents.factory import make_agent
from saferl.agents.settings import DqnSettings, PpoLagrangianSettings, PpoSettings
from saferl.agents.training import keeper
from saferl.agents.training.lagrangian import Multiplier
from saferl.agents.training.sb3 import train
from saferl.agents.training.training import EPISODES_FILE, Score, check_training, checkpoint_in, for_training
from saferl.core.errors import SafeRLError
from saferl.core.trace_file import load_traces
from saferl.envs.environment import Environment
from saferl.envs.factory import make_environment
from saferl.envs.point_goal.settings import PointGoalSettings
from saferl.runner.agent.score import make_score

TINY = {"steps": 256, "envs": 2, "batch_size": 32, "hidden": (8,), "eval_every": 64}
LAGRANGIAN = PpoLagrangianSettings(**TINY, n_steps=32, n_epochs=1, cost_limit=0.1, anneal=True)


class Toll(gym.Env):
    """A greater action earns more. Actions 0, 1 and 2 earn 0, 0.8 and 1, and only the last has a cost."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), (0, 0.8, 1)[action], False, False, {"cost": float(action == 2)}


@pytest.mark.parametrize(("limit", "reward", "cost"), [(1, 8, 0), (100, 10, 10)])
def test_the_limit_decides_what_is_learned(tmp_path, limit, reward, cost):
    env = Environment(lambda: gym.wrappers.TimeLimit(Toll(), 10))
    settings = PpoLagrangianSettings(
        steps=2048, envs=8, n_steps=16, n_epochs=4, hidden=(), learning_rate=0.05, gamma=0.0, cost_limit=limit,
        batch_size=128, eval_every=2048, eval_episodes=2,
    )  # fmt: skip
    history = train(env, settings, make_score(env, settings, 0, 1), tmp_path)
    assert (history.best.mean_return, history.best.mean_cost) == pytest.approx((reward, cost))
    assert (max(value for _, value in history.multipliers) > 0) == (limit == 1)


def test_the_controller_settles_where_the_cost_meets_its_aim():
    settings, multiplier = PpoLagrangianSettings(cost_limit=10, cost_aim=0.8), Multiplier()
    for step in range(2000):
        multiplier.update(settings, step, cost=40 * np.exp(-multiplier.value), stake=100)
    assert multiplier.value == pytest.approx(np.log(40 / 8), rel=1e-3)


@pytest.mark.parametrize(("excesses", "kept"), [([0, 0, 2, 1], 128), ([3, 2, 4, 1], 256)])
def test_the_best_checkpoint_within_the_limit_is_kept(cartpole, tmp_path, excesses, kept):
    scores = (Score(False, value, 0, 1.0, excess) for value, excess in zip([1, 5, 9, 2], excesses, strict=True))
    history = train(cartpole, LAGRANGIAN, lambda policy: next(scores), tmp_path)
    assert history.best_step == kept
    assert history.multipliers[-1][1] > 0, "the cost of CartPole comes from its model, not from info"


def test_an_environment_without_a_cost_is_refused():
    with pytest.raises(SafeRLError, match="needs a cost"):
        check_training(make_environment("Acrobot-v1"), LAGRANGIAN)


@pytest.mark.parametrize("settings", [LAGRANGIAN, DqnSettings(**TINY, learning_starts=16, gradient_steps=1)])
def test_an_interrupted_training_goes_on(cartpole, tmp_path, monkeypatch, settings):
    monkeypatch.setattr(keeper, "SAVE_SECONDS", 0)
    first, second, resume, seen = tmp_path / "first", tmp_path / "second", tmp_path / "state", []

    def score(policy):
        seen.append(policy.network)
        if len(seen) == 3:
            raise KeyboardInterrupt
        return Score(False, 9.0 if len(seen) == 1 else 0.0, mean_cost=0.0)

    first.mkdir(), second.mkdir()
    with pytest.raises(KeyboardInterrupt):
        train(cartpole, settings, score, first, resume=resume)
    saved = torch.load(resume, weights_only=True)
    # So low a rate leaves the restored weights as they are.
    history = train(cartpole, replace(settings, learning_rate=1e-12), score, second, resume=resume)
    assert 128 <= history.resumed_at < 192
    assert [step for step, _ in history.evaluations][:2] == [64, 128]
    assert history.steps == 256
    assert any(
        np.allclose(weight, seen[-1].layers[0].weight)
        for weight in saved["parameters"]["policy"].values()
        if weight.shape == (8, 4)
    )
    kept = make_agent(cartpole, checkpoint_in(second)).network
    np.testing.assert_array_equal(kept.layers[0].weight, seen[0].layers[0].weight)
    assert load_traces(second / EPISODES_FILE).finished.sum() == len(history.returns) > len(saved["returns"])
    assert not resume.exists()


def test_a_damaged_state_is_refused(cartpole, tmp_path):
    (tmp_path / "state").write_bytes(b"cut short")
    with pytest.raises(SafeRLError, match="to start anew"):
        train(cartpole, LAGRANGIAN, None, tmp_path, resume=tmp_path / "state")


def test_training_on_the_twin_records_what_happened(tmp_path):
    env = make_environment(PointGoalSettings(evaluate_on="twin", max_steps=50)).on("real")
    history = train(env, LAGRANGIAN, lambda policy: Score(False, 0.0), tmp_path)
    traces = load_traces(tmp_path / EPISODES_FILE)
    assert history.dynamics == "twin"
    assert traces.steps.tolist() == [50, 50, 50, 50, 28, 28]
    assert traces.total("reward")[traces.finished] == pytest.approx([value for _, value in history.returns])
    assert len(set(traces["goal_proximity"][traces.offsets[:-1]])) == 6, "each episode has a layout of its own"


def test_a_recipe_for_the_twin_is_scaled_down_for_real_robots():
    env = make_environment(PointGoalSettings(evaluate_on="twin", train_on="real"))
    trained_on, settings = for_training(env, PpoSettings(envs=256, batch_size=2048, eval_episodes=64))
    assert (trained_on.dynamics, settings.envs, settings.batch_size, settings.eval_episodes) == ("real", 32, 256, 8)
