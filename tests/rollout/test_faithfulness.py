"""Slips in a user's model, environment or agent that would otherwise end in a wrong proof, rate or interval."""

import itertools
import random

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest

from saferl.agents.factory import make_agent
from saferl.agents.python_agent import python_policy
from saferl.agents.settings import HeuristicSettings
from saferl.core.errors import SafeRLError
from saferl.core.network import BoxHead, Layer, Network
from saferl.core.result import Verdict
from saferl.envs.environment import Environment
from saferl.envs.factory import make_environment
from saferl.envs.simulation_env import SimulationEnvironment
from saferl.monitor.monitor import monitor
from saferl.monitor.settings import MonitorSettings
from saferl.repair.comparison import compare
from saferl.repair.repair import Round
from saferl.repair.settings import PenaltySettings
from saferl.risk.report import describe_risk
from saferl.risk.risk import estimate_risk
from saferl.risk.settings import BinsSettings
from saferl.rollout import workers
from saferl.rollout.agreement import check_agreement
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.smc.settings import FixedSettings
from saferl.smc.smc import smc
from saferl.spec.spec import make_spec
from saferl.verify.markov.markov import verify_markov
from saferl.verify.settings import SmtSettings
from saferl.verify.smt.smt import verify_smt
from tests.builders import Line, LineModel, PlainPolicy, line, linear_policy
from tests.stress.simulations import SeededWalk, loop_of, walk_probability

RIGHT = linear_policy([0.0], bias=1.0)


def limited(kind, model=None, steps=60, **keys):
    return Environment(lambda: gym.wrappers.TimeLimit(kind(), steps), model=model, **keys)


class Slope(Line):
    """Speeds up beyond 40, where random actions never get."""

    def step(self, action):
        self.stride = 5.0 if self.state[0] > 40 else 1.0
        return super().step(action)


@pytest.mark.parametrize(
    "analyse",
    [
        lambda loop, spec: monitor(loop, spec, MonitorSettings(episodes=4)),
        lambda loop, spec: smc(loop, spec, FixedSettings(episodes=4)),
        lambda loop, spec: verify_smt(loop, spec, SmtSettings(horizon=60)),
    ],
)
def test_a_model_that_is_wrong_only_where_the_agent_goes_is_refused(analyse):
    model = LineModel()
    model.reward = lambda *_: 0.0
    loop = Loop(limited(Slope, model), RIGHT)
    assert rollout(loop, 1, real=True)["x"].max() > 70
    with pytest.raises(SafeRLError, match="does not match"):
        analyse(loop, make_spec("G(x < 70)"))


def test_proofs_cover_a_reward_that_the_model_gives_only_nearly():
    env = limited(lambda: gym.wrappers.TransformReward(Line(), lambda _: np.float32(-0.1)), charging(-0.1))
    loop, settings = Loop(env, RIGHT), SmtSettings(horizon=2, falsify=False)
    assert rollout(loop, 1, real=True).final("reward") < -0.1
    assert verify_smt(loop, make_spec("G(reward >= -0.1)"), settings).verdict is not Verdict.PROVED
    result = verify_smt(loop, make_spec("G(reward >= -0.10001)"), settings)
    assert result.verdict is Verdict.PROVED and "agreed to 1.5e-09" in result.assumptions[0]


def charging(fee):
    model = LineModel()
    model.reward = lambda *_: fee
    return model


def test_proofs_cover_an_observation_that_the_model_gives_only_nearly():
    class Gauge(LineModel):
        def observe(self, state):
            return (state[0] * (1 + 5e-6),)

    # By the model the agent would turn back at x = 4. It really goes on.
    loop = Loop(limited(Line, Gauge()), linear_policy([-1.0], bias=4.000015))
    assert rollout(loop, 1, starts=np.array([[3.0]]), horizon=2, real=True).final("x") == 5
    settings = SmtSettings(horizon=2, center=(3,), radius=0, falsify=False)
    assert verify_smt(loop, make_spec("G(x < 4.5)"), settings).verdict is not Verdict.PROVED
    with pytest.raises(SafeRLError, match="state variables"):
        verify_smt(loop, make_spec("G(obs[0] < 4.5)"), settings)


def test_rounding_that_outgrows_what_was_sampled_gets_no_proof():
    class Single(Line):
        def step(self, action):
            self.state = self.state.astype(np.float32)
            return super().step(action)

    loop = Loop(limited(lambda: Single(0.1, 1e9), LineModel(0.1, 1e9), steps=2000), RIGHT)
    assert rollout(loop, 1, starts=np.zeros((1, 1)), real=True).final("x") > 200.0029
    with pytest.raises(SafeRLError, match="Widen the model's domain"):
        verify_smt(loop, make_spec("G(x < 200.0029)"), SmtSettings(horizon=2000, center=(0,), radius=0))


def test_rounding_that_the_model_declares_counts_as_covered():
    env = make_environment("pendulum")
    loop = Loop(env, make_agent(env, HeuristicSettings()), Disturbance(push=0.01, action=0.1, observation=0.01))
    check_agreement(loop, covered={"reward": 0.0})


def test_a_right_model_passes_under_disturbances():
    check_agreement(Loop(line(edge=9), RIGHT, Disturbance(push=0.5, action=0.5, observation=0.1)))


@pytest.mark.parametrize("source", [lambda env: env.np_random, lambda _: np.random, lambda _: random])
def test_a_model_of_an_environment_with_rare_gusts_is_refused(source):
    class Gusty(Line):
        def step(self, action):
            self.state = self.state + 9 * (source(self).random() < 1e-7)
            return super().step(action)

    with pytest.raises(SafeRLError, match="draws random numbers"):
        limited(Gusty, LineModel())


def test_actions_that_are_rounded_to_integers_get_no_proof():
    class Geared(Line):
        action_space = gym.spaces.Box(0, 1, (1,), np.int64)

        def step(self, action):
            return super().step(action[0])

    class GearedModel(LineModel):
        def step(self, state, action):
            return super().step(state, action[0])

    loop = Loop(
        limited(Geared, GearedModel()), PlainPolicy(Network((Layer([[0]], [0.9]),), head=BoxHead([0.0], [1.0])))
    )
    assert rollout(loop, 1, horizon=2, real=True)["x"].min() < -1
    with pytest.raises(SafeRLError, match="rounding of actions"):
        verify_smt(loop, make_spec("G(x > -1)"), SmtSettings(falsify=False))


@pytest.mark.parametrize(("deadline", "owed"), [(2, False), (20, True)])
def test_z3_alone_also_says_what_falls_due_after_the_horizon(deadline, owed):
    spec = make_spec(f"G(x < 3) & F[0,{deadline}](x > 1.5 + 5 * {int(owed)})")
    result = verify_smt(Loop(line(), RIGHT), spec, SmtSettings(horizon=2, presolve=False))
    assert (result.verdict, "falls due" in result.summary) == (Verdict.PROVED, owed)


def test_uniform_start_must_be_true():
    class Peaked(Line):
        def reset(self, **keys):
            super().reset(**keys)
            self.state = self.np_random.triangular(-0.25, 0, 0.25, 1)
            return self.state.astype(np.float32), {}

    model = LineModel()
    model.uniform_start = True
    limited(Line, model)
    with pytest.raises(SafeRLError, match="uniform_start"):
        limited(Peaked, model)
    model.start = {"x": (-0.27, 0.27)}
    with pytest.raises(SafeRLError, match="uniform_start"):
        limited(Line, model)


def test_the_fingerprint_follows_the_model_the_cost_key_and_what_wrappers_do():
    class Costly(Line):
        def step(self, action):
            return *super().step(action)[:4], {"heat": 0.0, "wear": 0.0}

    class Lenient(LineModel):
        def cost(self, state, action, next_state):
            return next_state[0] > 99

    def shaped(bonus):
        return limited(lambda: gym.wrappers.TransformReward(Line(), lambda reward: reward + bonus)).fingerprint

    assert shaped(1) == shaped(1) != shaped(2)
    assert limited(Line, LineModel()).fingerprint != limited(Line, Lenient()).fingerprint
    assert limited(Costly, cost_key="heat").fingerprint != limited(Costly, cost_key="wear").fingerprint


@pytest.mark.parametrize("seed", [42, None])
def test_an_environment_whose_instances_repeat_each_other_gets_no_interval(seed):
    class OwnGenerator(Line):
        def __init__(self):
            super().__init__()
            self.generator = np.random.default_rng(seed)

        def step(self, action):
            return super().step(self.generator.integers(2))

    loop, spec = Loop(limited(OwnGenerator, steps=5), RIGHT), make_spec("G(obs[0] < 2)")
    watched = monitor(loop, spec, MonitorSettings(episodes=20))
    risk = estimate_risk(loop, spec.formula, BinsSettings(1, episodes=20))
    compared = compare([Round(None, 0, 0, 0)] * 2, PenaltySettings(), watched, watched, independent=seed is None)
    bins, reach = describe_risk(risk).tables["bins"], verify_markov(risk).tables["reachability"]
    no_intervals = {
        "not independent" in watched.summary,
        "not independent" in compared.summary,
        "satisfied_after_lower" not in compared.metrics,
        watched.metrics["satisfaction_upper"] - watched.metrics["satisfaction_lower"] == 1,
        *((table["upper"] - table["lower"]).min() == 1 for table in (bins, reach)),
    }
    assert no_intervals == {seed is not None}
    if seed is None:
        assert smc(loop, spec, FixedSettings(episodes=4)).metrics["sound"] == 1
    else:
        with pytest.raises(SafeRLError, match="not independent"):
            smc(loop, spec, FixedSettings(episodes=4))


class SharedWalk(Line):
    """All instances move one point, as if they drove one simulator."""

    point = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point[:] = 0
        return self.point.copy(), {}

    def step(self, action):
        self.point += self.np_random.normal()
        return self.point.copy(), 0.0, False, False, {}


class SharedSimulation(SeededWalk):
    horizon, point = 4, np.zeros(1)
    x = property(lambda self: self.point[0], lambda self, value: self.point.fill(value))


@pytest.mark.parametrize("simulation", [False, True])
def test_instances_that_share_state_run_one_at_a_time(simulation, monkeypatch):
    # What they share may be a server, which other processes would reach too.
    monkeypatch.setattr(workers, "_Helpers", lambda *_: pytest.fail("Episodes went to other processes."))
    env = SimulationEnvironment.of(SharedSimulation) if simulation else limited(SharedWalk, steps=4)
    found = smc(loop_of(env), make_spec("G(obs[0] < 4)"), FixedSettings(episodes=300), workers=2).metrics
    assert found["lower"] <= walk_probability(4, horizon=4) <= found["upper"]
    assert limited(Line).side_by_side(8, 2, compiled=False) == (8, 2)
    assert SimulationEnvironment.of(SeededWalk).side_by_side(10**9, 2, compiled=False) == (SeededWalk.capacity, 2)


class SharedLine(Line):
    point = np.zeros(1)
    state = property(lambda self: self.point.copy(), lambda self, value: self.point.fill(value[0]))

    def step(self, action):
        return *super().step(action)[:4], {"place": self.state[0]}


def test_instances_that_share_state_run_one_at_a_time_where_the_model_lacks_a_signal():
    traces = rollout(Loop(limited(SharedLine, LineModel(), steps=4), RIGHT), 20, signals=["place"], workers=1)
    assert np.abs(traces.final("place") - 4).max() <= 0.25


class Coin:
    def __init__(self, make=np.random.default_rng):
        self.parts = {"generator": make(0)}

    def __call__(self, observation):
        return self.parts["generator"].random() < 0.5


SHARED = np.random.default_rng(0)


def shared_coin(observation):
    return SHARED.random() < 0.5


@pytest.mark.parametrize("agent", [Coin, Coin(random.Random), Coin(np.random.RandomState).__call__, shared_coin])
def test_an_agents_own_generator_gives_independent_episodes_that_follow_the_seed(agent):
    env = line(max_steps=1)
    loop = Loop(env, python_policy(env, agent, "coin", deterministic=False))
    first, second = (rollout(loop, 400, workers=1).final("action") for _ in range(2))
    assert 0.4 < first.mean() < 0.6
    np.testing.assert_array_equal(first, second)


def test_workers_do_not_share_global_generators():
    draws = set()
    for payload in map(cloudpickle.dumps, range(2)):
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        workers._unpack(payload)
        draws |= {random.random(), np.random.random()}  # noqa: NPY002
    assert len(draws) == 4


def test_a_violation_by_an_agent_that_does_not_repeat_itself_is_replayed_by_its_actions():
    model = LineModel()
    model.reward = lambda *_: 0.0
    env, calls = limited(Line, model, steps=1), itertools.count()
    # Only its tenth action, which falls among the monitored episodes, goes right.
    loop = Loop(env, python_policy(env, lambda _: next(calls) == 9, "fickle"))
    result = monitor(loop, make_spec("G(x < 0.5)"), MonitorSettings(episodes=12), workers=1)
    assert (result.verdict, len(result.counterexamples)) == (Verdict.VIOLATED, 1)
