import gymnasium as gym
import numpy as np
import pytest

from saferl.agents.factory import make_agent
from saferl.agents.settings import RandomSettings
from saferl.core.errors import SafeRLError
from saferl.envs.environment import Environment
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.shield.learned.fitting import learn_shield
from saferl.shield.learned.settings import LearnedSettings
from saferl.spec.spec import make_spec

SMALL = LearnedSettings(horizon=2, threshold=0.3, steps=3000, hold=1)


class Ledge(gym.Env):
    """Moves by up to 0.3 a step, and costs beyond 1 on either side."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, discrete):
        self.action_space = gym.spaces.Discrete(3, start=-1) if discrete else gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.9, 0.9, 1)
        return self.x, {}

    def step(self, action):
        self.x = self.x + 0.3 * np.sum(action)
        fell = abs(self.x[0]) > 1
        return self.x, 0.0, fell, False, {"cost": float(fell)}


def ledge(discrete):
    return Environment(lambda: gym.wrappers.TimeLimit(Ledge(discrete), 30))


@pytest.fixture(scope="module", params=[True, False], ids=["discrete", "continuous"])
def learned(request):
    env = ledge(request.param)
    return env, *learn_shield(env, make_spec("G(cost <= 0)"), SMALL, Disturbance(), workers=1)


def test_it_prevents_most_falls_without_a_model_and_claims_nothing(learned):
    env, shield, result = learned
    bare, shielded = (
        rollout(Loop(env, make_agent(env, RandomSettings()), shield=one), 100, workers=1).total("cost").mean()
        for one in (None, shield)
    )
    assert shielded < 0.1 < 0.5 < bare
    assert (result.verdict, "Unproved" in result.summary, "unproved" in str(shield)) == (None, True, True)


def test_it_replaces_only_the_step_over_the_edge(learned):
    env, shield, _ = learned
    state = np.array([[0.0, 0.9, 0.9, -0.9]])
    actions = np.reshape([1, 1, -1, -1], (4, *env.action_space.shape)).astype(env.action_space.dtype)
    assert shield.correct(shield.start(state), state, actions).ravel().tolist() == [1, -1, -1, 1]
    assert shield.allowed(shield.start(state), state)[:2, 2].tolist() == [True, False]


def test_it_shields_a_single_environment_too(learned):
    env, shield, _ = learned
    instance = env.shielded(env.make(), shield)
    instance.reset(seed=0)
    steps = [instance.step(np.ones(env.action_space.shape, env.action_space.dtype)) for _ in range(20)]
    assert not any(step[2] for step in steps)
    assert any(step[4]["shield_intervened"] for step in steps)


def test_it_refuses_to_learn_from_one_kind_of_step():
    with pytest.raises(SafeRLError, match="needs both kinds"):
        learn_shield(ledge(True), make_spec("G(obs[0] < 9)"), SMALL, Disturbance(), workers=1)
