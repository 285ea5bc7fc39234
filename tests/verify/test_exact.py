import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saferl.agents.factory import make_agent
from saferl.agents.heuristics import RandomPolicy
from saferl.agents.network_policy import NetworkPolicy, epsilon_sampler, softmax_sampler
from saferl.agents.q_table import QTable
from saferl.agents.task import flatten
from saferl.core.counterexample import Counterexample
from saferl.core.errors import SafeRLError
from saferl.core.network import Layer, Network
from saferl.core.result import Verdict
from saferl.envs.factory import make_environment
from saferl.envs.settings import GridworldSettings, GymSettings
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.replay import replay
from saferl.rollout.settings import Disturbance
from saferl.shield.settings import GameSettings, ProbabilisticSettings
from saferl.shield.synthesis import make_shield
from saferl.smc.settings import SequentialSettings
from saferl.smc.smc import smc
from saferl.spec.spec import make_spec
from saferl.verify.exact.exact import verify_exact
from saferl.verify.exact.settings import ExactSettings
from tests.finite import oracles

HOLES = {5, 7, 11, 12}


def table(env, actions, epsilon=0.0):
    return QTable(env, 1, np.arange(len(actions)), np.eye(env.action_space.n)[actions], epsilon)


def network(env, scores, sampler=None):
    """`scores` has shape (actions, one-hot inputs)."""
    net = Network((Layer(scores, np.zeros(len(scores))),))
    return NetworkPolicy(
        "net", net, env, lambda batch: flatten(env.observation_space, batch), sampler=sampler and sampler(net)
    )


def verify(loop, text, **keys):
    return verify_exact(loop, make_spec(text, loop.env.signals), ExactSettings(**keys))


@settings(max_examples=25)
@given(st.lists(st.integers(0, 3), min_size=16, max_size=16), st.sampled_from([0, 0.1]), st.integers(1, 20))
def test_the_probability_is_the_tables(actions, noise, steps):
    env = oracles.lake(20)
    loop = Loop(env, table(env, actions), Disturbance(action=noise))
    result = verify(loop, "G(!hole)", horizon=steps)
    expected = oracles.table_risk(env, (1 - noise) * np.eye(4)[actions] + noise / 4, HOLES, steps)
    assert result.metrics["violation_probability"] == pytest.approx(expected)
    assert result.verdict == (Verdict.VIOLATED if expected else Verdict.PROVED)


@settings(max_examples=15)
@given(st.lists(st.integers(0, 3), min_size=16, max_size=16), st.sampled_from(["G(!hole)", "F(obs == 1 | obs == 4)"]))
def test_the_path_is_the_likeliest_of_all(actions, text):
    env = oracles.lake(6, success_rate=0.6)
    entries = env.make().unwrapped.P

    def likeliest(state, steps):
        if text == "G(!hole)" and (state in HOLES or not steps):
            return float(state in HOLES)
        if text != "G(!hole)" and (state in (1, 4) or not steps):
            return float(state not in (1, 4))
        row = entries[state][actions[state]]
        return max(sum(e[0] for e in row if e[1] == to) * likeliest(to, steps - 1) for to in {e[1] for e in row})

    metrics = verify(Loop(env, table(env, actions)), text).metrics
    assert 10 ** metrics.get("likeliest_path_log10_probability", -math.inf) == pytest.approx(likeliest(0, 6))


@pytest.mark.parametrize("mode", ["pre", "post"])
@pytest.mark.parametrize("sampler", [None, softmax_sampler, lambda net: epsilon_sampler(net, 0.3)])
def test_a_shielded_network_is_modelled_as_it_is_run(mode, sampler):
    env = oracles.generated(3, size=5, max_steps=10)
    policy = network(env, np.random.default_rng(2).normal(size=(5, 24)), sampler)
    shield = make_shield(env, make_spec("G(!caught & !bumped)", env.signals), GameSettings(mode)).shield
    loop, text = Loop(env, policy, shield=shield), "G(action == 1 -> WX action != 0) & G(row != guard0_row)"
    assert verify(loop, "G(!caught)").verdict == Verdict.PROVED
    exact = verify(loop, text).metrics["violation_probability"]
    formula = make_spec(text, env.signals).formula
    seen = formula.evaluate(rollout(loop, 20_000, signals=formula.signals, workers=1)).violated.mean()
    assert 0.01 < exact < 0.99
    assert abs(seen - exact) < 4 * math.sqrt(exact * (1 - exact) / 20_000)


def test_it_lies_inside_the_sequential_interval():
    env = oracles.lake()
    spec = make_spec("G(!hole)", env.signals)
    shield = make_shield(env, spec, ProbabilisticSettings(threshold=0.2)).shield
    loop = Loop(env, RandomPolicy(env), shield=shield)
    interval = smc(loop, spec, SequentialSettings(), seed=0, workers=1).metrics
    assert 0 < interval["lower"] <= verify_exact(loop, spec).metrics["violation_probability"] <= interval["upper"] < 1


def test_all_time_is_the_limit_of_long_horizons():
    env = oracles.lake()
    actions = [0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]
    result = verify(Loop(env, table(env, actions)), "G(!hole)", horizon=None)
    assert result.metrics["violation_probability"] == pytest.approx(3 / 17, rel=1e-11)
    assert result.scope.horizon == "all time"


def test_a_risk_too_small_for_a_float_is_still_no_proof(tmp_path):
    env = make_environment(GymSettings("FrozenLake-v1", {"desc": ["SFFFH"], "is_slippery": False}))
    loop = Loop(env, table(env, [0] * 5, epsilon=1e-100))
    result = verify(loop, "G(!hole)")
    assert (result.verdict, result.metrics["violation_probability"]) == (Verdict.VIOLATED, 0)
    assert result.metrics["likeliest_path_log10_probability"] == pytest.approx(4 * math.log10(1e-100 / 4))
    result.counterexamples[0].save(tmp_path / "path.json")
    assert replay(loop, Counterexample.load(tmp_path / "path.json"))["obs"].tolist() == [0, 1, 2, 3, 4]


def test_a_near_tie_is_no_proof():
    env = make_environment(GymSettings("FrozenLake-v1", {"desc": ["SH"], "is_slippery": False}))

    def verdict(right):
        return verify(Loop(env, network(env, [[1, 1], [0, 0], [right, 0], [0, 0]])), "G(!hole)").verdict

    assert [verdict(right) for right in (0.999, 1 - 1e-7, 1.001)] == [Verdict.PROVED, Verdict.UNKNOWN, Verdict.VIOLATED]


def test_only_the_end_of_an_episode_violates_an_eventually():
    env = oracles.lake(20)
    loop = Loop(env, table(env, [3] * 16))
    assert verify(loop, "F(goal)", horizon=19).verdict == Verdict.PROVED
    assert verify(loop, "F(goal)").metrics["violation_probability"] == pytest.approx(1)
    assert verify(loop, "F(goal)").counterexamples[0].violation_step == 20


@pytest.mark.parametrize(
    ("text", "horizon", "caveat"),
    [("F(goal)", 19, "falls due"), ("G(obs == 1 -> X(!hole))", None, "time limit"), ("G(!hole)", 19, None)],
)
def test_a_zero_says_what_it_leaves_out(text, horizon, caveat):
    env = oracles.lake(20)
    loop = Loop(env, table(env, [3] * 16))
    result = verify(loop, text, horizon=horizon)
    assert result.verdict == Verdict.PROVED
    assert verify(loop, text).verdict == (Verdict.VIOLATED if caveat else Verdict.PROVED)
    assert caveat in result.summary if caveat else result.summary.endswith("leads to one.")


def test_a_violation_at_the_start_and_many_starts():
    env = make_environment("Taxi-v4")
    result = verify(Loop(env, table(env, [4] * 500)), "G(obs >= 100)")
    assert result.metrics["violation_probability"] == pytest.approx(0.2)
    assert (result.verdict, result.counterexamples[0].violation_step) == (Verdict.VIOLATED, 0)


def test_a_path_beyond_the_time_limit_is_not_called_a_violation():
    env = make_environment(GymSettings("FrozenLake-v1", {"desc": ["SFFFH"], "is_slippery": False}, max_steps=2))
    loop = Loop(env, table(env, [2] * 5))
    assert [verify(loop, "G(!hole)", horizon=h).verdict for h in ("episode", None)] == [Verdict.PROVED, Verdict.UNKNOWN]


def test_what_cannot_be_decided_is_refused_or_unknown():
    env = oracles.lake()
    loop = Loop(env, RandomPolicy(env))
    with pytest.raises(SafeRLError, match="black box or has memory"):
        verify(Loop(env, make_agent(env, lambda observation: 0)), "G(!hole)")
    with pytest.raises(SafeRLError, match="need not end"):
        verify(loop, "F(goal)", horizon=None)
    large = make_environment(GridworldSettings("generated", guards=3))
    with pytest.raises(SafeRLError, match=r"estimated [\d.]+ GB"):
        verify(Loop(large, RandomPolicy(large)), "G(!caught)")
    assert verify(loop, "G(!hole)", timeout=1e-9).verdict == Verdict.UNKNOWN


def test_a_network_is_followed_through_many_states_at_once():
    env = make_environment("gridworld")
    scores = np.zeros((5, sum(env.observation_space.nvec)))
    scores[4] = 1
    standing = Loop(env, network(env, scores))
    stays = Loop(env, make_agent(env, lambda observation: 4))
    found = verify(standing, "G(!caught)").metrics
    sampled = rollout(stays, 300, seed=0, stage="test", signals=["caught"]).total("caught").mean()
    assert found["states"] > 5000
    assert found["violation_probability"] == pytest.approx(sampled, abs=0.08)


def test_a_chain_that_outgrows_the_memory_is_unknown():
    env = oracles.lake()
    result = verify(Loop(env, table(env, [1] * 16)), "G(!hole)", memory_gb=1e-6)
    assert result.verdict == Verdict.UNKNOWN
    assert "verifier.memory_gb" in result.summary
