from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import norm

from saferl.core.counterexample import Counterexample
from saferl.envs.environment import Environment
from saferl.envs.factory import make_environment
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.replay import replay
from saferl.rollout.settings import Disturbance
from saferl.search.problem import StressProblem, same_traces
from saferl.spec.spec import make_spec
from saferl.stress.reward import Reward
from saferl.stress.settings import CemSettings, McsSettings, MctsSettings, RewardSettings
from saferl.stress.stress import stress
from tests.builders import balancer
from tests.stress.simulations import NO_EVENT, loop_of

UPRIGHT = make_spec("G(abs(theta) < 0.1)")
STEPS = np.array([3.0, 4.0, -1.0, 5.0, 9.0, 0, 0, 0, 0, 0])


def rewards(steps, source="walk1d", **settings):
    problem = StressProblem(loop_of(source), NO_EVENT.formula, signals=["x"] * (source == "walk1d"))
    script = problem.sample(np.random.default_rng(0), 1)
    script.normals[:] = steps
    return Reward(problem, RewardSettings(**settings)).of(problem.run(script))[0]


def test_the_likeliest_walk_scores_105():
    assert rewards(np.ones(10)).sum() == pytest.approx(105)


def test_each_term_of_the_reward():
    cost = np.array([0, 4.5, 8, 0.5, 12.5, 0, 0, 0, 0, 0, 0])
    last, progress = np.arange(11) == 4, np.array([0, 3, 4, -1, 4, 0, 0, 0, 0, 0, 0])
    assert rewards(STEPS) == pytest.approx(100 * last + progress - cost)
    weights = {"likelihood_weight": 2, "event_weight": 3, "heuristic_weight": 0.5, "event_bonus": 7}
    assert rewards(STEPS, **weights) == pytest.approx(21 * last + progress / 2 - 2 * cost)
    only = {"event_bonus": 0, "heuristic_weight": 0}
    assert rewards(STEPS, marginalize=False, **only)[1:5] == pytest.approx(norm.logpdf(STEPS[:4]))
    extra = rewards(STEPS, custom=lambda signals: signals["x"][1:]) - rewards(STEPS)
    assert extra == pytest.approx([0, 3, 7, 6, 11, 0, 0, 0, 0, 0, 0])


@pytest.mark.parametrize(("heuristic", "total"), [("gradient", 6), ("minimum", -3), ("final", -4)])
def test_the_heuristics_on_a_walk_that_turns_back(heuristic, total):
    assert rewards(STEPS * (np.arange(10) < 3), heuristic=heuristic, likelihood_weight=0).sum() == pytest.approx(total)


def test_an_episodic_problem_gets_the_final_heuristic():
    found = rewards(0.0, "collision", likelihood_weight=0)
    assert not found[:-1].any()
    assert found[-1] < 0


@pytest.mark.parametrize(
    "disturbance",
    [
        Disturbance(observation=0.05, action=0.2, push={"theta_dot": 0.1}, distribution="normal"),
        Disturbance(start_scale=2, observation=0.2, push=0.02),
    ],
)
def test_random_scripts_are_ordinary_episodes(cartpole, disturbance):
    loop = Loop(cartpole, balancer(), disturbance)
    problem = StressProblem(loop, UPRIGHT.formula, horizon=25)
    scripted = problem.run(problem.sample(np.random.default_rng(0), 4000)).failed.mean()
    ordinary = UPRIGHT.formula.evaluate(rollout(loop, 4000, horizon=25, workers=1)).violated.mean()
    assert 0.05 < ordinary < 0.95
    assert scripted == pytest.approx(ordinary, abs=0.04)


@pytest.mark.parametrize(
    ("formula", "episodic"),
    [("G(abs(theta) < 0.1) & G(x < 1)", False), ("G(reward > x)", False), ("G(x > 0 -> F[0,3](x < 0))", True)],
)
def test_distance_is_robustness(cartpole, formula, episodic):
    problem = StressProblem(Loop(cartpole, balancer()), make_spec(formula).formula, horizon=20)
    episodes = problem.run(problem.sample(np.random.default_rng(0), 50))
    held = ~episodes.failed
    assert problem.episodic == episodic
    assert held.any()
    assert episodes.closest[held] == pytest.approx(problem.formula.robustness(episodes.traces)[held])


def test_a_failure_of_an_agent_replays_from_its_file_and_counts_up_to_the_violation(cartpole, tmp_path):
    loop = Loop(cartpole, balancer(), Disturbance(push={"theta_dot": 0.1}, action=0.01, distribution="normal"))
    result = stress(loop, UPRIGHT, CemSettings(episodes=1500, horizon=30, top_k=2, baseline=20), workers=1)
    result.counterexamples[0].save(tmp_path / "failure.json")
    failure = Counterexample.load(tmp_path / "failure.json")
    assert abs(failure.trace["theta"][failure.violation_step]) >= 0.1
    assert same_traces(replay(loop, failure), failure.trace)
    chance, _, push = failure.script[0][4:].reshape(-1, 3)[: failure.violation_step].T
    expected = -np.sum(push**2) / 2 + np.sum(norm.cdf(chance) < 0.01) * np.log(0.005 / 0.99)
    assert result.metrics["best_log_likelihood"] == pytest.approx(expected)
    baseline = stress(loop, UPRIGHT, McsSettings(episodes=1500, horizon=30, top_k=1, baseline=20), workers=1)
    assert result.metrics["best_log_likelihood"] > baseline.metrics.get("best_log_likelihood", -np.inf)


class Gusts(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Discrete(1)

    def __init__(self, tells, own_generator=None):
        self.tells, self.own_generator = tells, own_generator

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.zeros(1)
        return self.x, {}

    def step(self, action):
        gust = (self.own_generator or self.np_random).normal()
        self.x = self.x + gust
        return self.x, 0.0, False, False, {"log_prob": -(gust**2) / 2} if self.tells else {}


def gusts(*arguments):
    return loop_of(Environment(lambda: gym.wrappers.TimeLimit(Gusts(*arguments), 4)))


@pytest.mark.parametrize("tells", [True, False])
def test_a_seed_driven_environment_is_ranked_only_by_its_log_prob(tells):
    loop = gusts(tells)
    result = stress(loop, make_spec("G(obs[0] < 6)"), MctsSettings(episodes=1000, baseline=5), workers=1)
    failure = result.counterexamples[0]
    assert same_traces(replay(loop, failure), failure.trace)
    assert ("unranked" in result.summary) != tells
    if tells:
        steps = np.diff(failure.trace["obs[0]"])[: failure.violation_step]
        assert result.metrics["best_log_likelihood"] == pytest.approx(-np.sum(steps**2) / 2)
    else:
        assert "best_log_likelihood" not in result.metrics


def test_failures_that_do_not_happen_again_are_no_violation():
    loop = gusts(True, np.random.default_rng(0))
    result = stress(loop, make_spec("G(obs[0] < 5.5)"), McsSettings(episodes=1500, baseline=5), workers=1)
    assert result.metrics["failures"] > 0
    assert (result.verdict, result.counterexamples) == ("unknown", [])


def test_each_step_of_a_finite_environment_has_its_own_seed():
    problem = StressProblem(loop_of(make_environment("watertank")), make_spec("G(level < 99)").formula, horizon=30)
    scripts = problem.sample(np.random.default_rng(0), 8)
    changed = replace(scripts, seeds=scripts.seeds + (np.arange(31) > 10).astype(np.uint64))
    levels = [problem.run(one, real=real).traces["level"] for one, real in ((scripts, 0), (scripts, 1), (changed, 0))]
    first, real, later = (values.reshape(8, 31) for values in levels)
    assert np.array_equal(first, real)
    assert np.array_equal(first[:, :11], later[:, :11])
    assert not np.array_equal(first, later)
