import os
import time
import tracemalloc
from itertools import count, islice

import gymnasium as gym
import numpy as np
import pytest

from saferl.core.counterexample import Counterexample
from saferl.core.errors import SafeRLError
from saferl.core.policy import Policy
from saferl.core.random import episode_keys
from saferl.envs.environment import Environment
from saferl.rollout import batch
from saferl.rollout.batch import LOG_LIKELIHOOD
from saferl.rollout.engine import rollout, stream
from saferl.rollout.loop import Loop
from saferl.rollout.replay import confirm, replay
from saferl.rollout.settings import Disturbance
from saferl.rollout.workers import ordered_map
from saferl.spec.parser import parse
from tests.builders import Line, balancer, line, linear_policy

NOISY = Disturbance(start_scale=2, observation=0.05, action=0.3, push={"theta_dot": 0.1})
RIGHT = linear_policy([0.0], bias=1.0)


def assert_same(a, b):
    np.testing.assert_array_equal(a.offsets, b.offsets)
    for name in a.signals:
        np.testing.assert_allclose(a[name], b[name], atol=1e-9, err_msg=name)


def test_episodes_depend_on_neither_workers_nor_batches(cartpole):
    loop = Loop(cartpole, balancer(), NOISY)
    whole = rollout(loop, 900, workers=1, horizon=60)
    assert len(set(whole.steps)) > 10
    assert_same(whole, rollout(loop, 900, workers=3, horizon=60))
    (part,) = stream(loop, lambda traces: traces, first=250, stop=270, horizon=60)
    assert_same(part, whole.select(range(250, 270)))


def test_the_real_environment_gives_the_same_disturbed_episodes(cartpole):
    loop = Loop(cartpole, balancer(), NOISY)
    assert_same(rollout(loop, 20, horizon=80), rollout(loop, 20, horizon=80, real=True))


def test_a_trace_holds_the_final_state_and_knows_whether_it_ended():
    loop = Loop(line(edge=2.5), RIGHT)
    whole, cut = (rollout(loop, 1, starts=np.zeros((1, 1)), horizon=horizon) for horizon in (None, 2))
    assert whole["x"].tolist() == [0, 1, 2, 3] and whole.finished.all()
    assert cut["x"].tolist() == [0, 1, 2] and not cut.finished.any()


def test_disturbances_have_their_stated_sizes_and_likelihood():
    loop = Loop(line(), RIGHT, Disturbance(start={"x": (2, 3)}, push=0.5, action=0.4, distribution="normal"))
    traces = rollout(loop, 20_000, horizon=1, signals=["x", "action", LOG_LIKELIHOOD])
    start, end, action = traces["x"][::2], traces["x"][1::2], traces["action"][1::2]
    push = end - start - (2 * action - 1)
    assert 2 <= start.min() < 2.01 and 2.99 < start.max() <= 3
    assert push.std() == pytest.approx(0.5, rel=0.03) and np.mean(action == 0) == pytest.approx(0.2, abs=0.01)
    of_action = traces[LOG_LIKELIHOOD][1::2] + (push / 0.5) ** 2 / 2
    np.testing.assert_allclose(of_action[action == 0], np.log(0.2 / 0.6), atol=1e-9)
    assert np.mean(np.abs(of_action) < 1e-9) == pytest.approx(0.6, abs=0.015)


def test_observation_noise_reaches_the_agent_but_not_the_signals():
    loop = Loop(line(), linear_policy([1.0]), Disturbance(observation=1.0))
    traces = rollout(loop, 10_000, horizon=1, starts=np.full((10_000, 1), 0.5), signals=["obs[0]", "action"])
    assert (traces["obs[0]"][::2] == 0.5).all()
    assert np.nanmean(traces["action"]) == pytest.approx(0.75, abs=0.02)


def test_memory_stays_flat(cartpole):
    def peak(episodes):
        tracemalloc.start()
        sum(stream(Loop(cartpole, balancer()), len, stop=episodes, horizon=5, signals=["x"], workers=1))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(400_000) < 1.5 * peak(40_000)


def test_a_counterexample_replays_from_its_file(cartpole, tmp_path):
    loop, formula = Loop(cartpole, balancer(), NOISY), parse("G(abs(theta) < 0.15)")
    evaluation = formula.evaluate(rollout(loop, 50, stage="find"))
    keys = episode_keys(0, "find", np.arange(50)).tolist()
    index = int(np.argmax(evaluation.violated))
    confirm(loop, formula, keys[index]).save(tmp_path / "found.json")
    found = Counterexample.load(tmp_path / "found.json")
    assert found.violation_step == evaluation.violation_step[index]
    assert_same(found.trace, replay(Loop(cartpole, linear_policy([0.0] * 4), NOISY), found))
    assert confirm(loop, parse("G(abs(theta) < 9)"), keys[index]) is None


class Faulty(gym.Wrapper):
    """Behaves during the first look at it, and fails once `armed`."""

    armed = None

    def step(self, action):
        observation, *rest = super().step(action)
        if Faulty.armed == "raise" and observation[0] > 2.5:
            raise RuntimeError("the motor burnt out")
        return (observation * np.nan if Faulty.armed == "nan" and observation[0] > 2.5 else observation), *rest


@pytest.mark.parametrize(
    ("fault", "message"),
    [("raise", "Episode 0, step 3: .*motor burnt out"), ("nan", "step 3: .*NaN"), (None, "Set env.max_steps")],
)
def test_a_faulty_environment_is_named_with_episode_and_step(fault, message, monkeypatch):
    env = Environment(lambda: Faulty(Line(edge=np.inf)))
    monkeypatch.setattr(Faulty, "armed", fault)
    monkeypatch.setattr(batch, "MAX_EPISODE_STEPS", 50)
    with pytest.raises(SafeRLError, match=message):
        rollout(Loop(env, RIGHT), 2)


@pytest.mark.parametrize("action", [2, 0.5, np.nan, [0, 1]])
def test_an_impossible_action_is_refused(cartpole, action):
    class Constant(Policy):
        def act(self, observations, memory, draws):
            return np.array([action] * len(observations)), None

    with pytest.raises(SafeRLError, match="agent's action"):
        rollout(Loop(cartpole, Constant()), 3)


@pytest.mark.parametrize(
    ("disturbance", "message"),
    [
        ({"push": {"thet": 1}}, "Did you mean 'theta'"),
        ({"observation": (1, 2)}, "2 sizes"),
        ({"action": 2}, "at most 1"),
    ],
)
def test_a_disturbance_that_does_not_fit_is_refused(cartpole, disturbance, message):
    with pytest.raises(SafeRLError, match=message):
        Loop(cartpole, balancer(), Disturbance(**disturbance))


def test_worker_processes_join_in_and_keep_the_order():
    def slow(job):
        time.sleep(0.02)
        return job, os.getpid()

    results = ordered_map(slow, count(), workers=2, threads=False)
    helped = 0
    for index, (job, process) in enumerate(islice(results, 3000)):
        assert job == index
        if (helped := helped + (process != os.getpid())) == 5:
            break
    assert helped == 5
