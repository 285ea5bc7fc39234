from dataclasses import replace

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from hypothesis import given, settings
from hypothesis import strategies as st

from saferl.agents.factory import make_agent
from saferl.agents.settings import HeuristicSettings
from saferl.core.errors import SafeRLError
from saferl.core.network import Activation, BoxHead, Layer, Network
from saferl.envs.environment import Environment
from saferl.envs.factory import make_environment
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.spec.spec import make_spec
from saferl.verify.reach.cells import CellSet
from saferl.verify.reach.certificate import Certificate, agent_digest
from saferl.verify.reach.reach import verify_certificate, verify_reach
from saferl.verify.reach.settings import CertificateSettings, ReachSettings
from tests.builders import Line, LineModel, PlainPolicy, line, linear_policy, random_policy

RIGHT, CENTRING = linear_policy([0.0], bias=1.0), linear_policy([-1.0])
MOUNTAINCAR, PENDULUM = make_environment("mountaincar"), make_environment("pendulum")


def reach(loop, formula, **given):
    chosen = ReachSettings(**{"falsify": False, "timeout": 60, **given})
    return verify_reach(loop, make_spec(formula, loop.env.signals), chosen, workers=1)


def recheck(loop, formula, path, **given):
    return verify_certificate(loop, make_spec(formula, loop.env.signals), CertificateSettings(path=str(path), **given))


def holder(angle=-10.0):
    """Holds the pendulum upright by linear feedback, through continuous actions."""
    head = BoxHead(np.array([-2.0]), np.array([2.0]))
    return PlainPolicy(Network((Layer([[0.0, angle, -2.0]], [0.0]),), head=head))


@given(st.integers(0, 2**32), st.integers(1, 4))
@settings(max_examples=25)
def test_the_cell_set_agrees_with_a_dictionary(seed, dimensions):
    rng, cells, known = np.random.default_rng(seed), CellSet(dimensions), {}
    for _ in range(3):
        low = rng.integers(-5, 3, (dimensions, 60))
        ranges = low, low + rng.integers(0, 4, low.shape), rng.integers(2, size=60), rng.integers(3, size=60)
        members = [
            ([(tag, *(first + offset)) for offset in np.ndindex(*(last - first + 1))], position)
            for first, last, tag, position in zip(ranges[0].T, ranges[1].T, *ranges[2:], strict=True)
        ]
        expected = [all(known.get(key, 9) <= position for key in keys) for keys, position in members]
        assert cells.covers(*ranges).tolist() == expected
        before = dict(known)
        for keys, position in members:
            known.update({key: min(known.get(key, 9), position) for key in keys})
        changed = cells.add(*ranges)
        stored = list(zip(cells.tags(slice(None)), *cells.indices(slice(None)), strict=True))
        assert dict(zip(stored, cells.earliest, strict=True)) == known
        assert {stored[cell] for cell in changed} == {key for key in known if before.get(key) != known[key]}


@pytest.mark.parametrize(
    ("policy", "formula", "given", "holds"),
    [
        (CENTRING, "G(abs(x) < 0.4)", {}, True),
        (CENTRING, "G(abs(x) < 0.29)", {}, False),
        (CENTRING, "G(x > 0.1 -> F[0,2](x < 0.05))", {}, True),
        (CENTRING, "G(x > 0.1 -> WX(x < -0.1))", {}, False),
        (RIGHT, "G(x < 14)", {"horizon": 45}, True),
        (RIGHT, "G(x < 14)", {"horizon": 46}, False),  # only the final state violates
        (RIGHT, "G(x < 16)", {"horizon": 60}, True),  # the time limit ends the episode first
        (RIGHT, "G(x < 16)", {}, False),  # all time has no time limit
        (RIGHT, "F[0,55](x > 15.5)", {}, True),
        (RIGHT, "F[0,55](x > 15.5)", {"horizon": 60}, False),
        (RIGHT, "F[0,52](x > 15.5)", {}, False),
        (CENTRING, "G(step < 40)", {"horizon": 39}, True),
        (CENTRING, "G(step < 40)", {"horizon": 40}, False),
    ],
)
def test_formulas_with_known_answers(policy, formula, given, holds):
    loop = Loop(line(stride=0.3, edge=20), policy)
    assert reach(loop, formula, timeout=20 if holds else 0.7, **given).verdict == ("proved" if holds else "unknown")
    if not holds:
        assert reach(loop, formula, falsify=True, **given).verdict == "violated"


@given(st.integers(0, 10**6), st.sampled_from([None, 70]), st.sampled_from([Disturbance(), Disturbance(push=1e-4)]))
@settings(max_examples=8)
def test_what_simulation_violates_is_never_proved(seed, horizon, disturbance):
    rng = np.random.default_rng(seed)
    loop = Loop(MOUNTAINCAR, random_policy(rng, MOUNTAINCAR, (8,), Activation.RELU, scale=5), disturbance)
    late = rollout(loop, 500, horizon=70, signals=["velocity"])
    fastest = np.abs(late["velocity"][late.positions >= 30]).max()
    result = reach(loop, f"G[30,70](abs(velocity) < {fastest:.17g})", horizon=horizon, timeout=0.5)
    assert result.verdict == "unknown"


def test_a_goal_that_ends_the_episode_is_proved_to_be_reached():
    loop = Loop(MOUNTAINCAR, make_agent(MOUNTAINCAR, HeuristicSettings()))
    assert reach(loop, "F[0,200](position >= 0.5)", center=(-0.5, 0), radius=(0.01, 0)).verdict == "proved"


@pytest.mark.parametrize(
    ("formula", "exposed"), [("G(x > 0.1 -> F[0,2](x < 0.05))", True), ("G(x < 1) & F[0,9](x < 0.05)", False)]
)
def test_a_proof_for_all_time_says_when_the_time_limit_can_still_violate(formula, exposed):
    loop = Loop(line(stride=0.3), CENTRING)
    result = reach(loop, formula)
    assert make_spec(formula).formula.evaluate(rollout(loop, 50, real=True)).violated.any() == exposed
    assert (result.verdict, "set verifier.horizon=50" in result.summary) == ("proved", exposed)


def test_the_checker_says_what_falls_due_after_the_horizon(tmp_path):
    loop, formula = Loop(line(), CENTRING), "G(x < 2) & F[0,9](x > 5)"
    result = reach(loop, formula, horizon=3)
    result.files["certificate.npz"](tmp_path / "short.npz")
    for each in (result, recheck(loop, formula, tmp_path / "short.npz", horizon=3)):
        assert each.verdict == "proved" and "falls due" in each.summary


def test_the_checker_tests_the_model_beyond_the_time_limit(tmp_path):
    class Worn(Line):
        def reset(self, **keys):
            self.age = 0
            return super().reset(**keys)

        def step(self, action):
            self.age += 1
            return super().step(1 if self.age > 400 else action)

    reach(Loop(line(), CENTRING), "G(x < 2)").files["certificate.npz"](tmp_path / "new.npz")
    worn = Environment(lambda: TimeLimit(Worn(), 50), model=LineModel())
    with pytest.raises(SafeRLError, match="does not match"):
        recheck(Loop(worn, CENTRING), "G(x < 2)", tmp_path / "new.npz")


def test_unknown_says_how_far_the_proof_got():
    result = reach(Loop(line(stride=0.3, edge=20), RIGHT), "G[0,40](x < 12.1)", timeout=40)
    # From x = 0.1 and beyond, step 40 violates. Five of the eight parts of [-0.25, 0.25] end before that.
    assert (result.verdict, result.metrics["steps_proved"], result.metrics["share_proved"]) == ("unknown", 39, 5 / 8)
    assert "near x = 12" in result.summary


@pytest.fixture(scope="module")
def proof(tmp_path_factory):
    """Continuous actions and observation noise, for all time."""
    loop, folder = Loop(PENDULUM, holder(), Disturbance(observation=0.002)), tmp_path_factory.mktemp("proof")
    given = {"center": (0, 0), "radius": 0.1}
    result = reach(loop, "G(abs(theta) < 0.2)", **given)
    assert result.verdict == "proved" and "all time" in str(result.scope)
    result.files["certificate.npz"](folder / "certificate.npz")
    result.figures["invariant"]().savefig(folder / "invariant.png")
    return loop, folder / "certificate.npz", given


def test_the_checker_accepts_only_the_claim_that_the_cells_prove(proof):
    loop, path, given = proof
    assert recheck(loop, "G(abs(theta) < 0.2)", path, **given).verdict == "proved"
    assert "may violate" in recheck(loop, "G(abs(theta_dot) < 0.11)", path, **given).summary
    assert recheck(loop, "G(abs(theta) < 9)", path, center=(3, 0)).verdict == "unknown"
    noisier = replace(loop, disturbance=Disturbance(observation=0.3))
    assert recheck(noisier, "G(abs(theta) < 0.2)", path, **given).verdict == "unknown"


def test_the_checker_rejects_another_network_even_under_its_name(proof, tmp_path):
    loop, path, given = proof
    other = replace(loop, policy=holder(angle=-4.0))
    assert "another network" in recheck(other, "G(abs(theta) < 0.2)", path, **given).summary
    replace(Certificate.load(path), agent=agent_digest(other.policy)).save(tmp_path / "forged.npz")
    assert "rejected" in recheck(other, "G(abs(theta) < 0.2)", tmp_path / "forged.npz", **given).summary


def test_the_checker_rejects_a_certificate_without_one_needed_cell(proof, tmp_path):
    loop, path, given = proof
    whole = Certificate.load(path)
    kept = np.any(whole.indices != 0, axis=0)  # the loop rests at the origin
    assert np.sum(~kept) == 1
    cut = replace(whole, indices=whole.indices[:, kept], modes=whole.modes[kept], earliest=whole.earliest[kept])
    cut.save(tmp_path / "cut.npz")
    assert "outside its cells" in recheck(loop, "G(abs(theta) < 0.2)", tmp_path / "cut.npz", **given).summary


@pytest.mark.parametrize("size", [0, 200])
def test_a_broken_certificate_gets_a_message(proof, tmp_path, size):
    loop, path, given = proof
    (tmp_path / "broken.npz").write_bytes(path.read_bytes()[:size])
    with pytest.raises(SafeRLError, match="not a certificate saved by saferl"):
        recheck(loop, "G(abs(theta) < 0.2)", tmp_path / "broken.npz", **given)


def test_the_zoo_agent_is_safe_for_all_time(cartpole, zoo):
    loop = Loop(cartpole, make_agent(cartpole, zoo / "ppo" / "CartPole-v1.zip"))
    assert reach(loop, "G(abs(x) <= 2.4 & abs(theta) <= 0.2094)", timeout=600).verdict == "proved"
    assert reach(loop, "G(abs(theta) <= 0.079)", falsify=True).verdict == "violated"


@pytest.mark.parametrize(("formula", "message"), [("G(step < 9)", "Set verifier.horizon"), ("F(x > 1)", "deadline")])
def test_what_all_time_cannot_decide_is_refused(formula, message):
    with pytest.raises(SafeRLError, match=message):
        reach(Loop(line(), RIGHT), formula)
