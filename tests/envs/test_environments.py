import textwrap

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from saferl.agents.factory import make_agent
from saferl.agents.settings import RandomSettings
from saferl.core.errors import SafeRLError
from saferl.envs.environment import Environment
from saferl.envs.factory import make_environment
from saferl.envs.settings import GymSettings, WrapperSettings
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from tests.builders import Line, LineModel

CLASSIC = {"cartpole": "CartPole-v1", "mountaincar": "MountainCar-v0", "pendulum": "Pendulum-v1"}


class Sensors(gym.Env):
    observation_space = gym.spaces.Dict({"at": gym.spaces.Box(-9, 9, (2,)), "gear": gym.spaces.Discrete(4)})
    action_space = gym.spaces.Discrete(2)

    def __init__(self, six=False):
        self.six = six

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return {"at": np.zeros(2, np.float32), "gear": 0}, {}

    def step(self, action):
        self.time += 1
        observation = {"at": np.array([self.time, -self.time], np.float32), "gear": self.time}
        info = {"heat": 2.0 * self.time, "step": 7, "note": "text", "wheel": {"slip": np.array([0.5, 1.5])}}
        info |= {"won": True} if self.time == 3 else {}
        return observation, 1.0, *([0.25] if self.six else []), self.time == 3, False, info


gym.register("Sensors-v0", Sensors)
gym.register("Line-v0", Line, max_episode_steps=20)


def random_loop(env, **disturbance):
    return Loop(env, make_agent(env, RandomSettings()), Disturbance(**disturbance))


@pytest.mark.parametrize("name", CLASSIC)
def test_a_model_gives_the_same_episodes_as_gymnasium(name):
    env = make_environment(name)
    # Starts all over the domain reach the walls and the speed limits.
    starts = env.model.domain.at(np.random.default_rng(0).random((40, len(env.model.state_names))))
    compiled, real = (rollout(random_loop(env), 40, starts=starts, real=real, workers=1) for real in (False, True))
    np.testing.assert_array_equal(compiled.steps, real.steps)
    assert np.nansum(real["cost"]) > 0
    for signal in env.signals:
        np.testing.assert_allclose(compiled[signal], real[signal], rtol=1e-6, atol=1e-9, err_msg=signal)


@pytest.mark.parametrize(("name", "registered"), CLASSIC.items())
def test_compiled_starts_follow_gymnasiums_distribution(name, registered):
    env, real = make_environment(name), gym.make(registered)
    traces = rollout(random_loop(env), 2000, horizon=0)
    resets = np.array([real.reset(seed=seed)[0] for seed in range(2000)])
    for signal, column in zip(env.observation_names, resets.T, strict=True):
        assert stats.ks_2samp(traces[signal], column).pvalue > 1e-3


def test_dict_observations_and_info_become_signals():
    trace = rollout(random_loop(make_environment("Sensors-v0")), 1).episode(0)
    expected = {
        "obs.at[1]": [0, -1, -2, -3],
        "obs.gear": [0, 1, 2, 3],
        "heat": [np.nan, 2, 4, 6],
        "wheel.slip[1]": [np.nan, 1.5, 1.5, 1.5],
        "info.step": [np.nan, 7, 7, 7],
        "step": [0, 1, 2, 3],
        "won": [np.nan, np.nan, np.nan, 1],
        "terminated": [0, 0, 0, 1],
    }
    for name, values in expected.items():
        np.testing.assert_array_equal(trace[name], values, err_msg=name)


@pytest.mark.parametrize(("settings", "total"), [({"kwargs": {"six": True}}, 0.75), ({"cost_key": "heat"}, 12)])
def test_cost_comes_from_a_six_value_step_or_from_info(settings, total):
    assert rollout(random_loop(make_environment(GymSettings("Sensors-v0", **settings))), 1).total("cost") == total


def test_a_missing_cost_is_refused():
    with pytest.raises(SafeRLError, match=r"env\.cost_key"):
        rollout(random_loop(make_environment("Sensors-v0")), 1, signals=["cost"])


def test_wrappers_and_the_time_limit_apply_and_change_the_fingerprint():
    wrapper = WrapperSettings("gymnasium.wrappers.ClipReward", {"max_reward": 0.5})
    env = make_environment(GymSettings("CartPole-v1", wrappers=(wrapper,), max_steps=4))
    assert rollout(random_loop(env), 3).total("reward").tolist() == [2, 2, 2]
    assert env.fingerprint != make_environment("CartPole-v1").fingerprint == make_environment("CartPole-v1").fingerprint


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (GymSettings("CartPol-v1"), "CartPole"),
        (GymSettings("CartPole-v1", kwargs={"mass": 1}), "mass"),
        (GymSettings("CartPole-v1", wrappers=("no.such.Wrapper",)), "env.wrappers"),
        (GymSettings("Sensors-v0", cost_key="heet"), "Did you mean 'heat'"),
        (GymSettings("CartPole-v1", model="missing.py"), "no file"),
        (GymSettings("Pendulum-v1", {"g": 9.81}, model="saferl.envs.classic.pendulum:PendulumModel"), "does not match"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(SafeRLError, match=message):
        make_environment(settings)


def test_a_model_file_is_compiled_and_takes_its_starts_from_the_real_reset(tmp_path):
    path = tmp_path / "my model.py"
    path.write_text(
        textwrap.dedent("""
        from saferl import Model, ops

        class Walker(Model):
            state = ("x",)
            start = {"x": (-3, 3)}

            def step(self, state, action):
                return (state[0] + ops.where(action == 1, 1, -1),)
        """)
    )
    env = make_environment(GymSettings("Line-v0", model=str(path)))
    assert env.is_compiled(["x"]) and not env.is_compiled(["reward"])
    compiled, real = (rollout(random_loop(env), 30, signals=["x"], real=real) for real in (False, True))
    np.testing.assert_array_equal(compiled["x"], real["x"])
    assert np.abs(compiled["x"][compiled.offsets[:-1]]).max() <= 0.25


class NarrowStart(LineModel):
    start = {"x": (-0.1, 0.1)}  # noqa: RUF012


class Branching(LineModel):
    def step(self, state, action):
        return (state[0] + (1 if action == 1 else -1),)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LineModel(stride=1.001), "gives x="),
        (LineModel(edge=3), "gives terminated="),
        (NarrowStart(), "outside its start"),
        (Branching(), "cannot branch"),
    ],
)
def test_a_wrong_model_is_refused(model, message):
    with pytest.raises(SafeRLError, match=message):
        Environment(Line, model=model)
