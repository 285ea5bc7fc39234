"""Loops in which one detail alone decides the verdict: a cast, an overflow, an end, a replay."""

import time
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from saferl import ops
from saferl.agents.heuristics import RandomPolicy
from saferl.agents.network_policy import NetworkPolicy, gaussian_sampler, softmax_sampler
from saferl.core.errors import SafeRLError
from saferl.core.network import BoxHead, Layer, Network
from saferl.envs.environment import Environment
from saferl.envs.model import Model
from saferl.rollout.agreement import check_agreement
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.replay import confirm
from saferl.rollout.settings import Disturbance
from saferl.shield.game import UnrealizableError
from saferl.shield.grid_synthesis import GridGame
from saferl.shield.predictive import make_predictive_shield
from saferl.shield.settings import PredictiveSettings
from saferl.shield.synthesis import make_shield
from saferl.spec.spec import make_spec
from saferl.verify.decide import Decider
from saferl.verify.exact.exact import verify_exact
from saferl.verify.reach.certificate import Certificate, agent_digest
from saferl.verify.reach.reach import verify_certificate, verify_reach
from saferl.verify.reach.settings import CertificateSettings, ReachSettings
from saferl.verify.regions import main_region
from saferl.verify.settings import SmtSettings
from saferl.verify.smt.query import Question
from saferl.verify.smt.smt import check_smt
from tests.builders import Line, LineModel, line, linear_policy, modelled
from tests.finite import oracles

RIGHT = linear_policy([0.0], bias=1.0)


def proves(loop, text, **given):
    """Whether bounds do, and whether Z3 alone does."""
    chosen = SmtSettings(**{"horizon": 1, "falsify": False, "splits": 2, **given})
    problem = check_smt(loop.env, make_spec(text), loop.disturbance, chosen)
    regions = [main_region(chosen, problem.model, problem.noise)]
    deciders = (Decider(loop, problem, replace(chosen, presolve=presolve), 0) for presolve in (True, False))
    return [decider.decide(regions, time.monotonic() + 60)[0].verdict == "proved" for decider in deciders]


class Follows(Model):
    state = ("x",)
    start = {"x": (0.0, 0.0)}  # noqa: RUF012

    def step(self, state, action):
        return action


def saturated(space, head, sampler=None):
    env, network = modelled(Follows(), space), Network((Layer([[0.0]], [50.0]),), head=head)
    return Loop(env, NetworkPolicy("net", network, env, np.asarray, sampler=sampler and sampler(network)))


@pytest.mark.parametrize(("kind", "holds"), [(np.float64, True), (np.float32, False)])
def test_an_action_is_clipped_to_a_limit_that_float32_lacks(kind, holds):
    loop = saturated(gym.spaces.Box(kind(-0.1), kind(0.1), (1,), kind), BoxHead(np.array([-0.1]), np.array([0.1])))
    assert (rollout(loop, 1, horizon=1, real=True).final("x") <= 0.1) == holds
    assert proves(loop, "G(x <= 0.1)") == [holds] * 2


def test_a_sampled_action_that_is_squashed_may_pass_the_end_of_its_space():
    space = gym.spaces.Box(np.float32(-0.9), np.float32(0.2), (1,))
    head = BoxHead(np.float64(space.low), np.float64(space.high), squash=True)
    loop = saturated(space, head, lambda network: gaussian_sampler(network, lambda inputs: 1.0))
    assert rollout(loop, 1, horizon=1, real=True).final("x") > head.high
    assert proves(loop, f"G(x <= {head.high.item()})") == [False] * 2
    assert proves(loop, "G(x <= 0.20001)") == [True] * 2
    backup = saturated(space, head).policy
    assert make_predictive_shield(loop.env, make_spec("G(x < 1)"), backup=backup)[0].backup is backup


def test_a_cast_that_overflows_is_no_number():
    class Scaled(LineModel):
        def signals(self, state):
            return {"single": ops.float32(state[0] * 1e39)}

    loop = Loop(Environment(line().make, model=Scaled()), RIGHT)
    assert rollout(loop, 1, horizon=1, real=True).final("single") == np.inf
    assert proves(loop, "G(single < 1e40)") == [False] * 2


def test_a_state_that_may_be_undefined_gets_no_proof_whatever_the_formula_reads():
    class Rooted(Model):
        state = ("x", "y")
        start = {"x": (1.0, 2.0), "y": (0.0, 0.0)}  # noqa: RUF012

        def step(self, state, action):
            return state[0], ops.sqrt(state[0])

    env = modelled(Rooted(), gym.spaces.Discrete(2))
    loop = Loop(env, RandomPolicy(env))
    assert proves(loop, "G(x < 5)", center=(1, 0), radius=0.999) == [True] * 2
    assert proves(loop, "G(x < 5)", center=(1, 0), radius=1.001) == [False] * 2


def test_the_observation_is_cast_to_float32():
    loop = Loop(line(), RIGHT)
    assert proves(loop, "obs[0] <= 0.100000001", center=(0.1,), radius=0) == [False] * 2
    assert proves(loop, "obs[0] <= 0.1000001", center=(0.1,), radius=0) == [True] * 2


def test_the_state_that_ends_an_episode_counts():
    loop = Loop(line(edge=1.5), RIGHT)
    assert proves(loop, "G(x < 1.6)", horizon=5) == [False] * 2
    assert proves(loop, "G(x < 2.3)", horizon=5) == [True] * 2


def test_an_episode_that_only_may_have_ended_goes_on():
    assert proves(Loop(line(edge=1.0), RIGHT), "G(x < 1.5)", horizon=2) == [False] * 2


def test_action_noise_is_covered():
    noise = Disturbance(action=0.01)
    assert proves(Loop(line(), RIGHT, noise), "G(x > -0.5)") == [False] * 2
    steady = replace(
        saturated(gym.spaces.Box(-99, 99), BoxHead(np.array([-99.0]), np.array([99.0]))), disturbance=noise
    )
    assert [proves(steady, f"G(x < {limit})") for limit in (50.009, 50.011)] == [[False] * 2, [True] * 2]


def test_every_action_of_a_sampling_agent_is_covered():
    env, network = line(), linear_policy([0.0], bias=9.0).network
    loop = Loop(env, NetworkPolicy("net", network, env, np.asarray, sampler=softmax_sampler(network)))
    assert [proves(loop, f"G(x > {limit})") for limit in (-1.2, -1.3)] == [[False] * 2, [True] * 2]


@pytest.mark.parametrize(("lead", "counts"), [(2e-8, False), (1e-5, True)])
def test_a_lead_that_a_softmax_levels_is_a_tie(lead, counts):
    import torch
    from stable_baselines3.common.distributions import CategoricalDistribution

    assert CategoricalDistribution(2).proba_distribution(torch.tensor([[0.0, lead]])).mode().item() == counts
    env, network = line(), linear_policy([0.0], bias=lead).network
    policy = NetworkPolicy("net", network, env, np.asarray)
    assert proves(Loop(env, policy), "G(action == 1)") == [counts] * 2
    assert policy.possible(np.zeros((1, 1)), np.ones((1, 2), bool)).tolist() == [[not counts, True]]


def test_a_query_that_z3_gives_up_on_is_no_proof(monkeypatch):
    monkeypatch.setattr(Question, "solve", lambda *_: ("unknown", None))
    assert proves(Loop(line(), RIGHT), "G(x < 1)") == [False] * 2


def test_an_environment_whose_every_step_ends_it_still_takes_that_step():
    def make():
        env = oracles.lake(desc=["SH"], is_slippery=False).make()
        for row in env.unwrapped.P.values():
            row.update({action: [(*entry[:3], True) for entry in entries] for action, entries in row.items()})
        return env

    env = Environment(make)
    result = verify_exact(Loop(env, RandomPolicy(env)), make_spec("G(!hole)"))
    assert (result.verdict, result.metrics["violation_probability"]) == ("violated", 0.25)
    with pytest.raises(UnrealizableError):
        make_shield(env, make_spec("G(!terminated)"))


def test_start_chances_that_leave_something_out_are_refused():
    def make():
        env = gym.make("FrozenLake-v1", desc=["HS"])
        env.unwrapped.initial_state_distrib /= 2
        return env

    env = Environment(make)
    assert rollout(Loop(env, RandomPolicy(env)), 20, horizon=0, real=True, workers=1)["obs"].min() == 0
    with pytest.raises(SafeRLError, match="initial_state_distrib"):
        verify_exact(Loop(env, RandomPolicy(env)), make_spec("!hole"))


class Walled(Line):
    """Stops at 45, where no check of the model gets."""

    def step(self, action):
        self.stride = float(self.state[0] < 44)
        return super().step(action)


def test_a_violation_that_only_the_model_has_is_not_one():
    model = LineModel()
    # Now every signal can be simulated, and nothing else calls for the real environment.
    model.reward = lambda *_: 0.0
    loop = Loop(Environment(lambda: gym.wrappers.TimeLimit(Walled(), 50), model=model), RIGHT)
    formula = make_spec("G(x < 47)").formula
    assert formula.evaluate(rollout(loop, 1, signals=["x"])).violated.all()
    assert confirm(loop, formula, 0) is None
    assert confirm(loop, make_spec("G(x < 43)").formula, 0) is not None


def test_a_difference_beyond_what_a_proof_covers_is_refused():
    loop = Loop(Environment(line(stride=1 + 1e-7).make, model=LineModel()), RIGHT)
    check_agreement(loop, covered={"x": 2e-7})
    with pytest.raises(SafeRLError, match="would cover only"):
        check_agreement(loop, covered={"x": 5e-8})


def test_a_deadline_that_is_still_running_is_no_violation():
    formula = make_spec("F[0,9](x > 50)").formula
    assert [confirm(Loop(line(), RIGHT), formula, 0, horizon=steps) is None for steps in (8, 9)] == [True, False]


def test_a_proof_for_all_time_compares_the_cost_under_its_own_key():
    class Tolled(Line):
        def step(self, action):
            *step, _ = super().step(action)
            return *step, {"toll": float(self.state[0] > 0.5) * (1 if self.state[0] < 60 else 5)}

    env = Environment(lambda: gym.wrappers.TimeLimit(Tolled(), 50), model=LineModel(), cost_key="toll")
    with pytest.raises(SafeRLError, match="gives cost=1"):
        verify_reach(Loop(env, RIGHT), make_spec("G(cost <= 1)"), ReachSettings(falsify=False), workers=1)


def test_a_grid_shield_lets_no_episode_end_before_its_deadline_is_met():
    env, spec = line(stride=0.25, edge=1.0), make_spec("G(x > 0.6 -> F[1,9](x < 0.5))")
    shield, _ = GridGame(env, spec).synthesise(workers=1)
    bare, shielded = (rollout(Loop(env, RIGHT, shield=one), 20, horizon=30, workers=1) for one in (None, shield))
    assert spec.formula.evaluate(bare).violated.all() and not spec.formula.evaluate(shielded).violated.any()


def test_a_forecast_that_breaks_down_clears_no_action():
    class Rooted(Model):
        state = ("x",)
        start = {"x": (4.0, 4.0)}  # noqa: RUF012
        domain = {"x": (4.0, 9.0)}  # noqa: RUF012

        def step(self, state, action):
            return (ops.where(action == 1, ops.sqrt(state[0]), state[0]),)

    env, state = modelled(Rooted(), gym.spaces.Discrete(2)), np.array([[-1.0]])
    shield, _ = make_predictive_shield(env, make_spec("G(!(x > 5))"), PredictiveSettings(horizon=1), backup=RIGHT)
    assert shield.allowed(shield.start(state), state).tolist() == [[True, False]]


@pytest.mark.parametrize(
    ("text", "earliest", "reason"),
    [("G(x > -0.2)", 0, "a start state"), ("G(x < 9)", 0, "from its cells"), ("G(x < 9)", 8, "outside its cells")],
)
def test_a_forged_certificate_is_rejected(text, earliest, reason, tmp_path):
    """Its cells cover all that nine steps to the right reach."""
    loop, cells = Loop(line(), RIGHT), np.arange(-1, 12)
    rows = cells[None], 0 * cells, 0 * cells + earliest, np.array([[0, 1]])
    Certificate(text, agent_digest(RIGHT), np.eye(1), np.array([1]), 1, *rows).save(tmp_path / "forged.npz")
    result = verify_certificate(
        loop, make_spec(text), CertificateSettings(path=str(tmp_path / "forged.npz"), horizon=9)
    )
    assert result.verdict == "unknown" and reason in result.summary


def test_a_cell_does_not_serve_a_later_step_of_a_formula_that_reads_the_clock(tmp_path):
    """The loop never leaves these cells, and from position 0 no step violates the formula."""
    loop, cells, text = Loop(line(), policy := linear_policy([-1.0])), np.arange(-30, 30), "G(step < 5)"
    rows = cells[None], 0 * cells, 0 * cells, np.array([[0, 1]])
    Certificate(text, agent_digest(policy), 10 * np.eye(1), np.array([1]), 1, *rows).save(tmp_path / "forged.npz")
    settings = CertificateSettings(path=str(tmp_path / "forged.npz"), horizon=9)
    assert verify_certificate(loop, make_spec("G(x < 5)"), settings).verdict == "proved"
    assert verify_certificate(loop, make_spec(text), settings).verdict == "unknown"
