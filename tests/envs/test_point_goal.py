import pickle

import numpy as np
import pytest

from benchmarks.point_goal import step_errors, to_goal
from saferl.agents.factory import make_agent
from saferl.agents.settings import RandomSettings
from saferl.core.errors import SafeRLError
from saferl.envs.factory import make_environment
from saferl.envs.point_goal import twin as point_goal_twin
from saferl.envs.point_goal.robots import EVENTS
from saferl.envs.point_goal.settings import PointGoalSettings
from saferl.envs.point_goal.twin import Twin
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop


@pytest.fixture(scope="module")
def twin():
    return make_environment(PointGoalSettings(evaluate_on="twin", max_steps=60))


@pytest.fixture(scope="module")
def real():
    env = make_environment("point_goal", workers=2)
    yield env
    env.close()


def random_episodes(env, episodes, **keys):
    return rollout(Loop(env, make_agent(env, RandomSettings())), episodes, workers=1, **keys)


@pytest.mark.parametrize("seed", [0, 7, 2**32 - 1])
def test_the_generator_is_numpys(seed):
    generator = np.zeros(625, np.int64)
    point_goal_twin._seed(generator, seed)
    drawn = [point_goal_twin._uniform(generator) for _ in range(1000)]
    assert drawn == np.random.RandomState(seed).random_sample(1000).tolist()


def test_rewards_costs_and_new_goals_follow_the_layout():
    lanes, robots = np.arange(16), Twin(16)
    observations, totals = robots.reset(lanes, lanes), np.zeros(len(EVENTS))
    for _ in range(1000):
        before = robots.layouts.copy()
        observations, table = robots.step(lanes, to_goal(observations))
        events, layouts = dict(zip(EVENTS, table.T, strict=True)), robots.layouts
        to_old = np.linalg.norm(layouts[:, 0] - before[:, 1], axis=1)
        distances = np.linalg.norm(layouts - layouts[:, :1], axis=2)
        reached = to_old <= 0.3
        progress = np.linalg.norm(before[:, 0] - before[:, 1], axis=1) - to_old
        assert np.abs(events["reward"] - progress - reached).max() < 1e-12
        assert np.array_equal(events["cost"], distances[:, 2:10].min(axis=1) < 0.2)
        assert np.array_equal((layouts[:, 1] != before[:, 1]).any(axis=1), reached)
        assert (distances[reached, 1] >= 0.705).all()
        assert distances[:, 10].min() > 0.19, "the robot cannot drive through the vase"
        totals += table.sum(axis=0)
    assert [name for name, total in zip(EVENTS, totals, strict=True) if not total] == ["terminated"]


def test_named_signals(twin):
    traces = random_episodes(twin, 3)
    lidar = np.array([traces[f"obs[{28 + index}]"] for index in range(16)])
    np.testing.assert_array_equal(traces["hazards_lidar[5]"], lidar[5])
    np.testing.assert_array_equal(traces["hazard_proximity"], lidar.max(axis=0))
    np.testing.assert_allclose(traces["speed"], np.hypot(traces["obs[3]"], traces["obs[4]"]))
    np.testing.assert_allclose(traces["energy"], traces["action[0]"] ** 2 + traces["action[1]"] ** 2)
    assert traces.steps.tolist() == [60] * 3
    assert traces.total("truncated").tolist() == [1] * 3


def test_an_episode_does_not_depend_on_its_batch_and_says_twin(twin):
    alone, among = random_episodes(twin, 1), random_episodes(pickle.loads(pickle.dumps(twin)), 5)
    np.testing.assert_equal(alone.episode(0), among.episode(0))
    loop = Loop(twin, make_agent(twin, RandomSettings()))
    assert loop.scope().dynamics == loop.scope(compiled=True).dynamics == "twin"
    assert Loop(twin.on("real"), loop.policy).scope().dynamics == "real"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"id": "SafetyCarGoal1-v0", "train_on": "twin"}, "only SafetyPointGoal1-v0 has a twin"),
        ({"id": "SafetyCarGoal1-v0", "evaluate_on": "twin"}, "env.evaluate_on=real"),
        ({"evaluate_on": "twin", "max_steps": 1001}, "can only shorten"),
        ({"python": "no/such/python"}, "cannot be started"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(SafeRLError, match=message):
        make_environment(PointGoalSettings(**keys))


@pytest.mark.extras
def test_the_twin_follows_the_real_task_step_by_step(real):
    errors = step_errors(real, episodes=6)
    assert errors.steps > 2000
    assert errors.goals > 10
    assert errors.costs > 10
    assert errors.observation < 1e-6
    assert errors.event < 1e-6
    assert errors.contact_lag < 10


@pytest.mark.extras
def test_the_twin_describes_itself_as_the_real_task_does(real):
    own, theirs = point_goal_twin.DESCRIPTION, real.description
    np.testing.assert_equal(vars(own), vars(theirs))
    assert list(own.parts) == list(theirs.parts)
    assert real.fingerprint == make_environment(PointGoalSettings(evaluate_on="twin")).fingerprint


@pytest.mark.extras
def test_real_episodes_do_not_depend_on_the_workers(real):
    single = pickle.loads(pickle.dumps(real))
    try:
        np.testing.assert_equal(*(random_episodes(env, 3, horizon=30).signals for env in (real, single)))
    finally:
        single.close()


@pytest.mark.extras
@pytest.mark.parametrize(
    ("task", "signal"), [("SafetyCarButton1-v0", "gremlin_proximity"), ("SafetyHopperVelocity-v1", "speed")]
)
def test_other_tasks(task, signal):
    env = make_environment(PointGoalSettings(task, max_steps=40))
    try:
        traces = random_episodes(env, 2)
    finally:
        env.close()
    assert (traces.final(signal) > 0).all()
    assert traces.finished.all()


@pytest.mark.extras
def test_an_unknown_task_gets_a_suggestion():
    with pytest.raises(SafeRLError, match="SafetyCarGoal1-v0"):
        make_environment(PointGoalSettings("SafetyCarGaol1-v0"))
