import itertools

import cloudpickle
import numpy as np
import pytest

from saferl.agents.factory import make_agent
from saferl.agents.heuristics import RandomPolicy
from saferl.core.errors import SafeRLError
from saferl.core.shield import INTERVENED
from saferl.envs.factory import make_environment
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.shield.predictive import make_predictive_shield
from saferl.shield.settings import PredictiveSettings
from saferl.spec.spec import make_spec
from tests.builders import line, linear_policy

RIGHT, HOME = linear_policy([0.0], 1.0), linear_policy([-1.0])


def shielded(env, text, backup=None, **keys):
    spec = make_spec(text, env.signals)
    return spec, make_predictive_shield(env, spec, PredictiveSettings(**keys), backup=backup)[0]


@pytest.mark.parametrize("horizon", [1, 2, 5])
def test_it_allows_what_the_real_environment_shows_to_be_clear(horizon):
    env = line()
    _, shield = shielded(env, "G(abs(x) < 3)", RIGHT, horizon=horizon)
    states = np.arange(-2.5, 3)[None]
    allowed = shield.allowed(shield.start(states), states)
    instance = env.make()
    for row, x in enumerate(states[0]):
        lasts = []
        for action in (0, 1):
            instance.reset()
            instance.unwrapped.state = np.array([x])
            clear = (abs(instance.step(taken)[0][0]) < 3 for taken in [action] + [1] * (horizon - 1))
            lasts.append(len(list(itertools.takewhile(bool, clear))))
        assert allowed[row].tolist() == [steps == max(lasts) for steps in lasts]


@pytest.mark.parametrize(
    ("name", "text"), [("cartpole", "G(abs(x) <= 2.4 & abs(theta) <= 0.2)"), ("pendulum", "G(abs(theta_dot) < 7.95)")]
)
def test_the_heuristic_keeps_a_random_agent_safe(name, text):
    env = make_environment(name)
    spec, shield = shielded(env, text, horizon=30)
    bare, kept = (
        rollout(Loop(env, RandomPolicy(env), shield=one), 48, horizon=120, workers=1)
        for one in (None, cloudpickle.loads(cloudpickle.dumps(shield)))
    )
    assert (spec.formula.evaluate(bare).violation_step > 0).any()
    assert spec.formula.evaluate(kept).satisfied.all()


@pytest.mark.parametrize(
    ("text", "highest"),
    [("total(cost) <= 5", 3), ("G(step < 20 -> x < 2.5)", 32), ("G(x > 1.5 -> F[0,3](x < 1.5))", 3)],
)
def test_it_follows_budgets_clocks_and_deadlines_to_the_time_limit(text, highest):
    env = line()
    spec, shield = shielded(env, text, HOME if "step" in text else make_agent(env, lambda observation: 0), horizon=8)
    traces = rollout(Loop(env, RIGHT, shield=shield), 4, signals=["x", "cost", "step"], workers=1)
    assert spec.formula.evaluate(traces).satisfied.all()
    assert round(traces["x"].max()) == highest


def test_after_a_violation_the_backup_leads_back_and_shielding_goes_on():
    env = line()
    _, shield = shielded(env, "G(x < 2.5)", HOME, horizon=4)
    traces = rollout(Loop(env, RIGHT, shield=shield), 1, starts=np.array([[6.0]]), signals=["x", INTERVENED], real=True)
    assert traces["x"][:8].tolist() == [6, 5, 4, 3, 2, 1, 2, 1]
    assert traces[INTERVENED][1:8].tolist() == [1, 1, 1, 1, 1, 0, 1]


def test_the_result_says_what_is_not_guaranteed(cartpole):
    spec = make_spec("G(abs(theta) < 0.2)", cartpole.signals)
    result = make_predictive_shield(cartpole, spec, disturbance=Disturbance(action=0.1))[1]
    assert "not a proof" in result.summary
    assert "action noise" in result.assumptions[-1]


def test_the_fingerprint_follows_formula_backup_and_horizon():
    env = line()
    cases = [("G(x < 2)", HOME, 5), ("G(x < 3)", HOME, 5), ("G(x < 2)", RIGHT, 5), ("G(x < 2)", HOME, 6)]
    prints = [shielded(env, text, backup, horizon=horizon)[1].fingerprint for text, backup, horizon in cases * 2]
    assert prints[:4] == prints[4:]
    assert len(set(prints)) == 4


def test_what_it_cannot_use_is_refused():
    env = line()
    with pytest.raises(SafeRLError, match=r"shield\.backup=heuristic cannot be used"):
        shielded(env, "G(x < 2)")
    with pytest.raises(SafeRLError, match="deterministic"):
        shielded(env, "G(x < 2)", RandomPolicy(env))
    with pytest.raises(SafeRLError, match="not in Discrete"):
        shielded(env, "G(x < 2)", make_agent(env, lambda observation: 7))
    with pytest.raises(SafeRLError, match="safety formula"):
        shielded(env, "F(x > 2)", HOME)
