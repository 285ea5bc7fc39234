"""Python agents, heuristics and the random agent."""

import cloudpickle
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from saferl.agents.factory import make_agent
from saferl.agents.settings import HeuristicSettings, PythonSettings, RandomSettings
from saferl.core.errors import SafeRLError
from saferl.envs.factory import make_environment
from saferl.envs.settings import ClassicSettings
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop

SOURCE = """
import numpy as np
from saferl.core.policy import Policy

def lean(observation):
    return observation[2] > 0

class Counting:
    steps = 0
    def __call__(self, observation):
        self.steps += 1
        return self.steps % 3 == 0

counting = Counting()

class Recurrent:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert deterministic and episode_start[0] == (state is None)
        state = (state or 0) + 1
        return state % 3 == 0, state

class CountingPredict(Counting):
    def predict(self, observation):
        return self(observation)

class Batched(Policy):
    def initial_memory(self, episodes):
        return np.ones(episodes, int)
    def act(self, observations, memory, draws):
        return memory % 3 == 0, memory + 1

class BrokenPolicy(Policy):
    def act(self, observations, memory, draws):
        return 1 / 0

def broken(observation):
    return observation[9]

def silent(observation):
    pass

class Needy:
    def __init__(self, gain): ...

number = 3
"""


@pytest.fixture
def run(cartpole, tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)

    def episodes(name):
        policy = make_agent(cartpole, PythonSettings(f"{tmp_path / 'mine.py'}:{name}"))
        assert policy.network is None and policy.program is None
        return rollout(Loop(cartpole, cloudpickle.loads(cloudpickle.dumps(policy))), 12, workers=1)

    return episodes


def test_function_sees_one_observation(run):
    traces = run("lean")
    for index in range(len(traces)):
        episode = traces.episode(index)
        np.testing.assert_array_equal(episode["action"][1:], episode["obs[2]"][:-1] > 0)


@pytest.mark.parametrize("name", ["Counting", "counting", "Recurrent", "CountingPredict", "Batched"])
def test_each_episode_has_its_own_state(run, name):
    traces = run(name)
    later = traces.positions > 0
    assert len(set(traces.steps)) > 1
    np.testing.assert_array_equal(traces["action"][later], traces.positions[later] % 3 == 0)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("broken", r"raised IndexError in broken, line \d+"),
        ("BrokenPolicy", "raised ZeroDivisionError"),
        ("silent", "returned None, not an action"),
        ("Needy", "raised TypeError.*gain"),
        ("number", "must be a function"),
        ("laen", "Did you mean 'lean'"),
    ],
)
def test_faults_become_one_message(run, name, message):
    with pytest.raises(SafeRLError, match=message):
        run(name)


@pytest.mark.parametrize(("name", "least"), [("cartpole", 500), ("mountaincar", -110), ("pendulum", -165)])
def test_heuristics_control_the_real_environment(name, least):
    env = make_environment(name)
    policy = make_agent(env, HeuristicSettings())
    assert policy.program is not None
    assert rollout(Loop(env, policy), 8, real=True, workers=1).total("cost").max() == 0
    traces = rollout(Loop(env, policy), 500, workers=1)
    assert traces.total("reward").mean() >= least
    assert traces.total("cost").max() == 0


def test_cartpole_heuristic_does_not_drift():
    env = make_environment(ClassicSettings("cartpole", max_steps=3000))
    traces = rollout(Loop(env, make_agent(env, HeuristicSettings())), 50, signals=["x"], workers=1)
    assert np.all(traces.steps == 3000)
    assert np.abs(traces["x"]).max() < 0.2


def test_missing_heuristic_is_refused():
    with pytest.raises(SafeRLError, match="has no heuristic"):
        make_agent(make_environment("Acrobot-v1"), HeuristicSettings())


@pytest.mark.parametrize(
    ("space", "mean"),
    [
        (Discrete(3, start=-2), -1),
        (MultiDiscrete([2, 5], start=[1, 0]), [1.5, 2]),
        (MultiBinary(2), 0.5),
        (Box(np.float32([-2, 0]), np.float32([2, 5])), [0, 2.5]),
        (Box(-2, 1, (2, 2), np.int32), -0.5),
    ],
)
def test_random_agent_is_uniform_on_the_space(noise_env, act, space, mean):
    policy = make_agent(noise_env(Discrete(2), space), RandomSettings())
    actions = act(policy, np.zeros(4000, int))
    assert not policy.deterministic
    assert all(action in space for action in actions[:200])
    np.testing.assert_allclose(actions.mean(axis=0), mean, atol=0.08)
