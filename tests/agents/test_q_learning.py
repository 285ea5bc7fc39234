import gymnasium as gym
import numpy as np
import pytest

from saferl.agents.factory import make_agent
from saferl.agents.settings import FileSettings, QLearningSettings
from saferl.agents.training.q_learning import QLearning, train_table
from saferl.agents.training.training import History, Score, checkpoint_in
from saferl.core.errors import SafeRLError
from saferl.core.shield import INTERVENED
from saferl.envs.factory import make_environment
from saferl.envs.settings import GridworldSettings, GymSettings
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.shield.settings import GameSettings
from saferl.shield.synthesis import make_shield
from saferl.spec.spec import make_spec


def shield_for(env, text, **keys):
    return make_shield(env, make_spec(text, env.signals), GameSettings(**keys), workers=1).shield


def mean_return(env, policy, shield=None):
    return rollout(Loop(env, policy, shield=shield), 1000, signals=["reward"], workers=1).total("reward").mean()


@pytest.mark.parametrize(("name", "least", "best"), [("seven_a", 9.2, 9.261), ("seven_b", 8.3, 8.94)])
def test_the_median_shielded_return_of_ten_seeds(name, least, best):
    env = make_environment(GridworldSettings(name))
    shield, returns = shield_for(env, "G(!caught)"), []
    for seed in range(10):
        training = QLearning(env, QLearningSettings(), seed, shield)
        returns.append(mean_return(env, training.run(), shield))
        assert not training.traces().total("caught").any()
    assert least <= np.median(returns) <= best + 0.02


def test_a_way_that_is_learned_and_lost_again_is_kept(tmp_path):
    env, settings = make_environment(GridworldSettings("seven_b")), QLearningSettings(episodes=1500)
    final = mean_return(env, QLearning(env, settings, 0).run())
    train_table(env, settings, lambda table: Score(False, mean_return(env, table)), tmp_path)
    kept = mean_return(env, make_agent(env, checkpoint_in(tmp_path)))
    assert final < -10 < 2 < kept == History.load(tmp_path).best.mean_return


def test_it_finds_the_shortest_way_along_the_cliff():
    env = make_environment("CliffWalking-v1")
    assert mean_return(env, QLearning(env, QLearningSettings(episodes=1500, gamma=1.0), 0).run()) == -13


@pytest.mark.parametrize("mode", ["pre", "post"])
def test_the_values_are_those_of_the_shielded_task(mode):
    """Every step costs 1, so an action that is never tried keeps the highest value, 0, and must not enter a target."""
    lake = {"desc": ["HSFG"], "is_slippery": False, "reward_schedule": (-1, -1, -1)}
    env = make_environment(GymSettings("FrozenLake-v1", lake))
    shield = shield_for(env, "G(!hole & action != 3)", mode=mode, penalty=5.0 * (mode == "post"))
    training = QLearning(
        env, QLearningSettings(episodes=400, gamma=1.0, learning_rate=0.5, final_epsilon=1.0), 0, shield
    )
    training.run()
    values = training._learner.values[training._learner.rows(np.array([1]))[0]]
    # Left and up are forbidden, and under `post` become down, which stays in place.
    replaced = -3 - 5 if mode == "post" else 0
    np.testing.assert_allclose(values, [replaced, -3, -2, replaced], atol=1e-6)
    assert training.traces().total(INTERVENED).sum() > 0


def test_it_sees_its_cell_or_the_guards_too_and_keeps_that_in_its_file(tmp_path):
    env = make_environment("gridworld")
    everything = np.ones((400, 5), bool)
    traces = rollout(Loop(env, make_agent(env, lambda observation: 4)), 400, horizon=3, workers=1)
    observations = np.stack([traces.final(name) for name in env.observation_names], axis=1).astype(int)
    observations[:, :2] = 6, 3
    for sees, varies in (("cell", False), ("guards", True)):
        table = QLearning(env, QLearningSettings(episodes=320, sees=sees), 0).run()
        table.save(tmp_path / "table.npz", 0.5)
        chances = make_agent(env, tmp_path / "table.npz").chances(observations, everything)
        np.testing.assert_array_equal(chances, table.chances(observations, everything))
        assert (len(np.unique(chances, axis=0)) > 1) == varies
    exploring = make_agent(env, FileSettings(str(tmp_path / "table.npz"), deterministic=False))
    assert exploring.chances(observations, everything).min() == pytest.approx(0.1)
    with pytest.raises(SafeRLError, match="other observations"):
        make_agent(make_environment("watertank"), tmp_path / "table.npz")


def test_steps_replace_episodes_and_a_black_box_environment_works():
    env = make_environment("Blackjack-v1")
    training = QLearning(env, QLearningSettings(steps=300), 0)
    training.run()
    assert isinstance(env.observation_space, gym.spaces.Tuple)
    assert 300 <= training.steps == training.traces().steps.sum() < 400
    assert [total for _, total in training.returns] == training.traces().total("reward").tolist()


def test_continuous_observations_are_refused(cartpole):
    with pytest.raises(SafeRLError, match="needs discrete observations"):
        QLearning(cartpole, QLearningSettings(), 0)
