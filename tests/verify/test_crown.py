import sys
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saferl.bounds.crown import Crown
from saferl.bounds.linear import Linear
from saferl.core.errors import SafeRLError
from saferl.core.network import Activation, Layer, Network
from saferl.core.random import episode_keys
from saferl.envs.factory import make_environment
from saferl.rollout.batch import run_batch
from saferl.rollout.loop import Loop
from saferl.rollout.replay import replay
from saferl.spec.spec import make_spec
from saferl.verify.crown import crown
from saferl.verify.crown.settings import CrownSettings
from saferl.verify.falsify import Falsifier
from tests.builders import PlainPolicy, balancer, line, linear_policy, random_policy

HOMING = linear_policy([-1.0])


def verify(loop, formula, **given):
    return crown.verify_crown(loop, make_spec(formula, loop.env.signals), CrownSettings(**{"rounds": 0, **given}))


@pytest.fixture(scope="module")
def environments():
    return {name: make_environment(name) for name in ("cartpole", "pendulum")}


@pytest.mark.parametrize("method", ["interval", "crown", "alpha"])
@settings(max_examples=4)
@given(seed=st.integers(0, 999), name=st.sampled_from(["cartpole", "pendulum"]), activation=st.integers(1, 3))
def test_bounds_alone_never_prove_what_simulation_violates(environments, method, seed, name, activation):
    rng, env = np.random.default_rng(seed), environments[name]
    loop = Loop(env, random_policy(rng, env, (8, 8), Activation(activation)))
    center = rng.uniform(-0.05, 0.05, len(env.model.state_names))
    starts, episodes = center + rng.uniform(-0.04, 0.04, (500, len(center))).clip(-0.02, 0.02), np.arange(500)
    traces = run_batch(loop, episode_keys(0, "test", episodes), episodes, ["theta_dot"], starts=starts, horizon=3)
    worst = -make_spec("G(abs(theta_dot) <= 0)", env.signals).formula.robustness(traces).min()
    given = {"center": tuple(center), "radius": 0.02, "horizon": 3, "method": method, "splits": 3}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Falsifier, "search", lambda *_: None)
        patch.setattr(Falsifier, "try_points", lambda *_: None)
        assert verify(loop, f"G(abs(theta_dot) <= {worst - 1e-6})", **given).verdict == "unknown"
        assert verify(loop, f"G(abs(theta_dot) <= {worst + 1})", **given).verdict == "proved"


def test_the_certified_radius_approaches_the_exact_one(tmp_path):
    """The agent steps towards zero, so the formula holds exactly if it does at the start."""
    result = verify(Loop(line(), HOMING), "G(abs(x) <= 1.7)", horizon=4, center=(0.2,), rounds=3)
    assert result.verdict == "proved"
    assert 1.46 < result.metrics["certified_radius"] <= 1.5
    table = result.tables["radii"]
    assert list(table["verdict"] == "violated") == list(table["radius"] > 1.5)
    result.figures["radii"]().savefig(tmp_path / "radii.png")


def test_a_violation_replays_and_smaller_boxes_are_still_certified(cartpole):
    loop, formula = Loop(cartpole, balancer()), "G(abs(theta) <= 0.045)"
    result = verify(loop, formula, horizon=5, rounds=2)
    assert result.verdict == "violated" and result.metrics["violated"] == 1
    assert make_spec(formula, cartpole.signals).formula.evaluate(replay(loop, result.counterexamples[0])).violated
    assert 0.02 < result.metrics["certified_radius"] < 0.045


def test_loose_bounds_and_time_outs_are_unknown_and_name_the_setting(cartpole):
    gains = np.array([0.1, 0.25, 3.5, 1.0])
    layers = Layer(np.eye(4), np.ones(4), Activation.TANH), Layer(np.eye(4), -np.tanh(np.ones(4)))
    policy = PlainPolicy(Network((*layers, Layer([0 * gains, gains], [0, 0]))))
    loop, formula = Loop(cartpole, policy), "G(abs(theta) <= 0.07)"
    loose = verify(loop, formula, method="interval", splits=0)
    assert loose.verdict == "unknown" and "verifier.splits" in loose.summary
    late = verify(loop, formula, timeout=1e-6, rounds=3)
    assert late.verdict == "unknown" and "verifier.timeout" in late.summary
    assert verify(loop, formula).verdict == "proved"


def test_a_peer_s_proof_counts_only_if_confirmed(monkeypatch):
    class Wrong(Crown):
        """Claims that the agent steps left from anywhere."""

        def __init__(self, worker, layers, method):
            super().__init__(layers, method)

        def below(self, inputs, rows):
            weights, offsets = super().below(inputs, rows)
            return Linear(0 * weights, 0 * offsets + rows[..., 0])

    monkeypatch.setattr(crown, "start_worker", lambda python: nullcontext())
    monkeypatch.setattr(crown, "Lirpa", Wrong)
    monkeypatch.setattr(Falsifier, "search", lambda *_: None)
    result = verify(Loop(line(), HOMING), "G(x <= 0.5)", horizon=2, engine="auto_lirpa")
    assert result.metrics["auto_lirpa_proved"] == 1
    assert result.verdict == "violated" and "no rounding margin" in result.summary


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"horizon": None}, "verifier=reach"),
        ({"center": (0.0, 1.0)}, "verifier.center"),
        ({"python": sys.executable}, "needs verifier.engine"),
        ({"engine": "auto_lirpa", "python": "./nowhere"}, "no program"),
    ],
)
def test_bad_settings_are_refused(given, message):
    with pytest.raises(SafeRLError, match=message):
        verify(Loop(line(), HOMING), "G(x < 2)", **given)


def test_a_shielded_loop_is_refused():
    loop = Loop(line(), HOMING)
    object.__setattr__(loop, "shield", object())
    with pytest.raises(SafeRLError, match="shield"):
        verify(loop, "G(x < 2)")


@pytest.mark.extras
def test_auto_lirpa_proves_and_saferl_confirms(cartpole):
    loop = Loop(cartpole, random_policy(np.random.default_rng(0), cartpole, (16, 16), Activation.RELU))
    result = verify(loop, "G(abs(theta) <= 0.2)", horizon=4, engine="auto_lirpa")
    assert result.verdict == "proved" and result.metrics["auto_lirpa_proved"] == 1
    with pytest.raises(SafeRLError, match="No module named 'auto_LiRPA'"):
        verify(loop, "G(abs(theta) <= 0.2)", engine="auto_lirpa", python=sys.executable)
