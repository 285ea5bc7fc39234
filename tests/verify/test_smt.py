import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saferl.agents.factory import make_agent
from saferl.agents.settings import HeuristicSettings, RandomSettings
from saferl.core.box import Box
from saferl.core.errors import SafeRLError
from saferl.core.network import Activation, Layer, Network
from saferl.core.policy import Policy
from saferl.envs.factory import make_environment
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.replay import replay
from saferl.rollout.settings import Disturbance
from saferl.spec.parser import parse
from saferl.spec.spec import Spec, make_spec
from saferl.verify.settings import SmtSettings
from saferl.verify.smt.smt import verify_smt
from tests.builders import PlainPolicy, balancer, line, linear_policy, random_policy

ENVS = {name: make_environment(name) for name in ("cartpole", "mountaincar", "pendulum")}
WATCHED = {"cartpole": "theta_dot", "mountaincar": "velocity", "pendulum": "theta_dot"}
# Z3 alone; bounds, then Z3 at once; bounds and splitting, then Z3.
MODES = [{"presolve": False}, {"splits": 0}, {"splits": 3}]
RIGHT, CENTRING = linear_policy([0.0], bias=1.0), linear_policy([-1.0])


def verify(loop, formula, **given):
    """With the falsifier off, so that it cannot hide a bad bound."""
    chosen = SmtSettings(**{"boxes": 0, "falsify": False, "resolution": 2, "timeout": 20, **given})
    return verify_smt(loop, make_spec(formula, loop.env.signals), chosen)


def random_case(seed, name, activation, hidden, horizon, disturbance=None):
    """A loop, a box, and the largest final value of one variable that simulation finds from it, with its spread."""
    rng, env = np.random.default_rng(seed), ENVS[name]
    loop = Loop(env, random_policy(rng, env, hidden, activation), disturbance or Disturbance())
    domain = env.model.domain
    center, radius = domain.center + domain.radius * rng.uniform(-0.3, 0.3, len(domain.low)), domain.radius * 0.04
    starts = Box.around(center, radius).at(np.clip(rng.uniform(-0.5, 1.5, (3000, len(center))), 0, 1))
    reached = rollout(loop, len(starts), starts=starts, horizon=horizon, signals=[WATCHED[name]]).final(WATCHED[name])
    region = {"center": tuple(center), "radius": tuple(radius), "horizon": horizon}
    return loop, region, reached.max(), np.ptp(reached)


@given(
    st.integers(0, 10**6),
    st.sampled_from(list(ENVS)),
    st.sampled_from([Activation.RELU, Activation.TANH, Activation.SIGMOID]),
    st.sampled_from([None, Disturbance(observation=0.01, push=0.001), Disturbance(action=0.1)]),
)
@settings(max_examples=40)
def test_what_simulation_violates_is_never_proved(seed, name, activation, disturbance):
    loop, region, largest, _ = random_case(seed, name, activation, (6, 4), 3, disturbance)
    result = verify(loop, f"G[3,3]({WATCHED[name]} < {largest:.17g})", splits=4, timeout=0.3, **region)
    assert result.verdict != "proved"
    assert "fault in saferl" not in result.summary


@pytest.mark.parametrize("activation", [Activation.RELU, Activation.TANH])
@pytest.mark.parametrize("name", ENVS)
def test_with_and_without_presolve_the_verdicts_are_the_same(name, activation):
    loop, region, largest, spread = random_case(1, name, activation, (3,), 2)
    for bound, expected in ((largest + 0.25 * spread, "proved"), (largest - 0.25 * spread, "violated")):
        results = [verify(loop, f"G[2,2]({WATCHED[name]} < {bound})", **region, **mode) for mode in MODES]
        assert [result.verdict for result in results] == [expected] * 3
        assert results[0].metrics["z3_queries"] >= 1 and results[0].metrics["steps_bounded"] == 0


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("policy", "formula", "horizon", "expected"),
    [
        (RIGHT, "G(x < 3.2)", 2, "proved"),
        (RIGHT, "G(x < 3.2)", 3, "violated"),  # only the final state violates
        (RIGHT, "G(x > -0.2)", 2, "violated"),  # only the first does
        (RIGHT, "G(x > 0.7 & action == 1)", 2, "proved"),  # read from position 1
        (RIGHT, "G(x < 5)", 9, "proved"),  # the episode ends first
        (RIGHT, "F[0,8](x > 5)", 5, "violated"),  # and so never gets there
        (RIGHT, "F[0,2](x > 1.7)", 3, "proved"),
        (RIGHT, "F[0,2](x > 1.8)", 3, "violated"),
        (RIGHT, "G(step <= 2)", 3, "violated"),
        (CENTRING, "G(x > 0.5 -> WX(x < 0.5))", 4, "proved"),
        (CENTRING, "G(x > 0.1 -> WX(x > -0.85))", 4, "violated"),
        (CENTRING, "total(cost) <= 2.5", 4, "proved"),
        (CENTRING, "total(cost) <= 2.5", 5, "violated"),
        (CENTRING, "G(abs(x) < 1.01)", 6, "proved"),
    ],
)
def test_formulas_with_known_answers(policy, formula, horizon, expected, mode):
    loop = Loop(line(edge=3.5), policy)
    result = verify(loop, formula, horizon=horizon, **mode)
    assert result.verdict == expected
    for found in result.counterexamples:
        assert parse(formula).evaluate(replay(loop, found)).violated[0]


@pytest.mark.parametrize("mode", MODES)
def test_the_time_limit_ends_a_trace(mode):
    loop = Loop(line(max_steps=3), RIGHT)
    assert verify(loop, "G(x < 3.5)", horizon=9, **mode).verdict == "proved"
    assert verify(loop, "F[0,5](x > 3.5)", horizon=9, **mode).verdict == "violated"


@pytest.mark.parametrize("mode", MODES)
def test_a_tie_or_float32_rounding_never_yields_a_proof(mode):
    tie = linear_policy([0.0])
    # In real arithmetic action 1 leads by 0.25. In float32 the sum loses that, and the tie goes to action 0.
    rounded = PlainPolicy(Network((Layer([[0.0], [0.0]], [2.0**25, 0.25]), Layer([[1, 0], [1, 1]], [0, 0]))))
    for policy in (tie, rounded):
        assert verify(Loop(line(), policy), "G(action == 1)", horizon=1, **mode).verdict == "violated"
        assert verify(Loop(line(), policy), "G(action == 0)", horizon=1, **mode).verdict == "unknown"


def test_z3_closes_what_bounds_cannot():
    result = verify(Loop(line(), RIGHT), "G(x > 0.1 | x < 0.1 | -x == -0.1)", horizon=1, splits=3)
    assert result.verdict == "proved" and result.metrics["z3_queries"] > 0


def test_random_agents_and_bounded_noise_are_covered():
    env = line()
    anything = Loop(env, make_agent(env, RandomSettings()))
    assert verify(anything, "G(abs(x) < 4.3)", horizon=4).verdict == "proved"
    assert verify(anything, "G(abs(x) < 4.1)", horizon=4).verdict == "violated"
    for disturbance in (Disturbance(observation=0.2), Disturbance(push=0.2), Disturbance(start_scale=5)):
        loop = Loop(env, CENTRING, disturbance)
        assert verify(loop, "G(abs(x) < 1.01)", horizon=3, falsify=True).verdict == "violated"
        assert verify(loop, "G(abs(x) < 1.01)", horizon=3, splits=2).verdict != "proved"
        assert verify(loop, "G(abs(x) < 1.7)", horizon=3).verdict == "proved"


def test_an_undefined_value_is_unknown():
    result = verify(Loop(line(), RIGHT), "G(1 / (x * x) > 0)", horizon=1, splits=2)
    assert result.verdict == "unknown" and "undefined" in result.summary


def test_a_time_out_is_unknown_and_names_the_setting(cartpole):
    result = verify(Loop(cartpole, balancer()), "G(abs(theta) < 0.1)", horizon=400, timeout=0.2)
    assert result.verdict == "unknown" and "verifier.timeout" in result.summary


@pytest.mark.parametrize(("agent", "violated", "proved"), [("ppo", 0.0615, 0.07), ("dqn", 0.15, 0.2)])
def test_the_zoo_agents(cartpole, zoo, agent, violated, proved):
    loop = Loop(cartpole, make_agent(cartpole, zoo / agent / "CartPole-v1.zip"))
    assert verify(loop, f"G(abs(theta) <= {violated})", falsify=True, timeout=120).verdict == "violated"
    assert verify(loop, f"G(abs(theta) <= {proved})", timeout=120).verdict == "proved"


@pytest.mark.parametrize(("name", "formula"), [("cartpole", "G(abs(theta) < 0.2)"), ("pendulum", "G(theta_dot < 8)")])
def test_by_default_boxes_at_samples_are_checked_and_drawn(name, formula, tmp_path):
    env = ENVS[name]
    result = verify_smt(Loop(env, make_agent(env, HeuristicSettings())), make_spec(formula, env.signals))
    regions = result.tables["regions"]
    assert result.metrics["proved"] > 1 and result.metrics["unknown"] == 0
    assert set(regions[regions.region == "around an unsafe sample"].verdict) == {"violated"}
    assert len(result.counterexamples) == result.metrics["violated"]
    result.figures["verdicts"]().savefig(tmp_path / "verdicts.png")


@pytest.mark.parametrize(("bound", "answer"), [(0.3, "unsat"), (0.05, "sat")])
def test_an_exported_query_stands_alone(cartpole, tmp_path, bound, answer):
    import z3

    result = verify(Loop(cartpole, balancer()), f"G(abs(theta) < {bound})", horizon=3, export=True)
    result.files["box_0.smt2"](tmp_path / "query.smt2")
    solver = z3.Solver()
    solver.from_file(str(tmp_path / "query.smt2"))
    assert str(solver.check()) == answer


@pytest.mark.parametrize(
    ("formula", "given", "message"),
    [
        ("F(x > 1)", {}, "deadline"),
        ("total(x) <= 1", {}, "budgets"),
        ("G(reward < 1)", {}, "lacks reward"),
        ("G(true)", {}, "vacuous"),
        ("G[20,30](x < 1)", {}, "Raise verifier.horizon"),
        ("G(x < 1)", {"radius": -1}, "vacuous"),
        ("G(x < 1)", {"horizon": None}, "verifier=reach"),
        ("G(x < 1)", {"center": (0, 0)}, "one each for x"),
    ],
)
def test_what_cannot_be_decided_is_refused(formula, given, message):
    with pytest.raises(SafeRLError, match=message):
        verify(Loop(line(), RIGHT), formula, **given)


def test_black_boxes_python_atoms_and_unbounded_noise_are_refused():
    from saferl.spec.graph import Predicate

    class Opaque(Policy):
        def act(self, observations, memory, draws):
            return np.zeros(len(observations), int), None

    with pytest.raises(SafeRLError, match="black box"):
        verify(Loop(line(), Opaque()), "G(x < 1)")
    with pytest.raises(SafeRLError, match="white-box model"):
        verify(Loop(make_environment("CartPole-v1"), balancer()), "G(obs[0] < 1)")
    with pytest.raises(SafeRLError, match="bounded disturbances"):
        verify(Loop(line(), RIGHT, Disturbance(push=0.1, distribution="normal")), "G(x < 1)")
    with pytest.raises(SafeRLError, match="Python predicate"):
        verify_smt(Loop(line(), RIGHT), Spec(parse("G(ok)", predicates={"ok": Predicate(bool, ["x"])})))
