from functools import cache

import numpy as np
import pytest

from saferl.agents.heuristics import RandomPolicy
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.shield.game import UnrealizableError
from saferl.shield.settings import ProbabilisticSettings
from saferl.shield.synthesis import make_shield
from saferl.spec.spec import make_spec
from saferl.verify.exact.exact import verify_exact
from tests.finite import oracles

# Each cell has a hole beside it or leads to one that has, so no agent is sure to stay out.
LAKE = ["HSFH", "FFFF", "HFFH", "FHFG"]
HOLES = {index for index, mark in enumerate("".join(LAKE)) if mark == "H"}
STEPS = 12


def test_this_lake_has_no_sure_shield():
    env = oracles.lake(desc=LAKE)
    with pytest.raises(UnrealizableError, match="shield=probabilistic"):
        make_shield(env, make_spec("G(!hole)", env.signals))


@pytest.mark.parametrize(
    ("threshold", "relative", "noise"), [(0.0, False, 0), (0.45, False, 0), (0.5, True, 0), (0.3, True, 0.2)]
)
def test_actions_and_remaining_risk_follow_the_definition(threshold, relative, noise):
    env = oracles.lake(STEPS, desc=LAKE)
    table, spec, disturbance = env.make().unwrapped.P, make_spec("G(!hole)", env.signals), Disturbance(action=noise)

    def risks(state, later):
        exact = np.array(
            [sum(p * (s in HOLES or (not done and later(s))) for p, s, _, done in table[state][a]) for a in range(4)]
        )
        return (1 - noise) * exact + noise * exact.mean()

    @cache
    def least(state, steps):
        return steps and risks(state, lambda s: least(s, steps - 1)).min()

    def allowed(state):
        own = risks(state, lambda s: least(s, 3))
        return own <= 1e-12 + (own.min() * (1 + threshold) if relative else max(own.min(), threshold))

    @cache
    def worst(state, steps):
        return steps and risks(state, lambda s: worst(s, steps - 1))[allowed(state)].max()

    settings = ProbabilisticSettings(horizon=4, threshold=threshold, relative=relative)
    shield, result = make_shield(env, spec, settings, disturbance, workers=1)
    states = np.array([[1, 2, 4, 5, 6, 7, 9, 10, 14]])
    assert shield.allowed(shield.start(states), states).tolist() == [allowed(s).tolist() for s in states[0]]
    metrics = result.metrics
    assert metrics["remaining_risk"] == pytest.approx(worst(1, STEPS))
    random = verify_exact(Loop(env, RandomPolicy(env), disturbance, shield), spec).metrics["violation_probability"]
    assert 0 < metrics["best_case_risk"] - 1e-12 <= random <= metrics["remaining_risk"] + 1e-12
    assert metrics["remaining_risk"] < metrics["unshielded_risk"]
