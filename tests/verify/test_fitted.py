"""The verifiers of fitted models, on systems whose true dynamics are known."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from saferl.core.network import Activation
from saferl.core.result import Scope, Verdict
from saferl.core.traces import Traces
from saferl.envs.environment import Environment
from saferl.risk.models import Bins
from saferl.risk.risk import estimate_risk, risk_of_traces
from saferl.risk.settings import BinsSettings, LogisticSettings
from saferl.rollout.loop import Loop
from saferl.spec.parser import parse
from saferl.verify.fitted.crown import verify_fitted_crown
from saferl.verify.fitted.settings import FittedCrownSettings, FittedSmtSettings
from saferl.verify.fitted.smt import verify_fitted_smt
from saferl.verify.markov.markov import verify_markov
from saferl.verify.markov.settings import MarkovSettings
from tests.builders import random_policy

NO_COST = parse("G(cost <= 0)")
SCOPE = Scope("anywhere", "whole episodes")
TURN = np.array([[0.9, 0.3], [-0.3, 0.9]])
CORNERS = np.stack(np.meshgrid(*[np.linspace(-1, 1, 21)] * 2), axis=-1).reshape(-1, 2)


class Drift(gym.Env):
    """`TURN @ state` plus half of the action along the first axis. It costs beyond 1 on that axis."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, discrete=False, noise=0.0):
        self.action_space = gym.spaces.Discrete(2) if discrete else gym.spaces.Box(-1, 1, (1,))
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-3, 3, 2)
        return self.state, {}

    def step(self, action):
        self.state = TURN @ self.state + [0.5 * np.sum(action), 0] + self.np_random.uniform(-1, 1, 2) * self.noise
        return self.state, 0.0, False, False, {"cost": float(self.state[0] > 1)}


def drifting(discrete=False, noise=0.0):
    env = Environment(lambda: gym.wrappers.TimeLimit(Drift(discrete, noise), 8))
    loop = Loop(env, random_policy(np.random.default_rng(1), env, [8], Activation.TANH))
    return loop, estimate_risk(loop, NO_COST, LogisticSettings(horizon=2, episodes=300), workers=1)


@pytest.fixture(scope="module", params=[False, True], ids=["continuous", "discrete"])
def exact(request):
    return drifting(request.param)


def true_successors(loop, risk, result):
    """For each checked box: its row of the table, and the successors of a grid over it."""
    traces = risk.labels.traces
    states = np.column_stack([traces[name][traces.positions < 8] for name in ("obs[0]", "obs[1]")])
    centers = result.tables["centers"][["obs[0]", "obs[1]"]].to_numpy()
    for row in result.tables["radii"].itertuples():
        points = np.clip(centers[row.box] + row.radius * states.std(axis=0) * CORNERS, states.min(0), states.max(0))
        actions = loop.policy.act(points, None, None)[0].reshape(-1, 1)
        yield row, points @ TURN.T + actions * [0.5, 0]


def test_crown_encloses_every_true_successor(exact):
    loop, risk = exact
    chosen = FittedCrownSettings(quantity="obs[0]", threshold=1.0, radius=0.1, scales=(4.0,), boxes=6)
    result = verify_fitted_crown(loop, risk, chosen, device="cpu")
    for row, successors in true_successors(loop, risk, result):
        low, high = successors[:, 0].min(), successors[:, 0].max()
        assert not row.lower > low + 1e-9
        assert not row.upper < high - 1e-9
        assert row.verdict != Verdict.HOLDS_ON_FIT or high < 1
        assert row.verdict != Verdict.FAILS_ON_FIT or low >= 1
    assert {Verdict.HOLDS_ON_FIT, Verdict.FAILS_ON_FIT, Verdict.UNKNOWN} == set(result.tables["radii"]["verdict"])
    assert result.metrics["held_out_error_max"] < 1e-9
    assert (result.metrics["proved"], result.metrics["violated"], result.counterexamples) == (0, 0, ())


def test_smt_agrees_with_the_true_successors(exact):
    loop, risk = exact
    result = verify_fitted_smt(risk, FittedSmtSettings(scales=(2.0,), boxes=6))
    for row, successors in true_successors(loop, risk, result):
        highest = risk.model({"obs[0]": successors[:, 0], "obs[1]": successors[:, 1]}).max()
        assert row.verdict == Verdict.UNKNOWN or (row.verdict == Verdict.FAILS_ON_FIT) == (highest >= 0.5)
    assert {Verdict.HOLDS_ON_FIT, Verdict.FAILS_ON_FIT} <= set(result.tables["radii"]["verdict"])
    assert result.verdict == Verdict.FAILS_ON_FIT


def test_checks_are_widened_by_the_held_out_error():
    loop, risk = drifting(noise=0.2)
    center = np.array([0.5, 0.5])
    mean = (TURN @ center)[0] + 0.5 * loop.policy.act(center[None], None, None)[0].item()
    at_point = FittedCrownSettings(center=tuple(center), radius=0.0, quantity="obs[0]")
    verdicts = [verify_fitted_crown(loop, risk, replace(at_point, threshold=mean + gap)) for gap in (-0.35, 0.15, 0.35)]
    assert [one.verdict for one in verdicts] == [Verdict.FAILS_ON_FIT, Verdict.UNKNOWN, Verdict.HOLDS_ON_FIT]
    assert 0.18 < verdicts[0].metrics["held_out_error_max"] < 0.3

    predicted = risk.model({"obs[0]": np.array([mean]), "obs[1]": (TURN @ center)[1:]}).item()
    for p0 in (predicted * 0.95, predicted + 0.05 * (1 - predicted)):
        result = verify_fitted_smt(risk, FittedSmtSettings(center=tuple(center), radius=0.0, p0=p0))
        assert (result.verdict, "within the fit's error" in result.summary) == (Verdict.UNKNOWN, True)


def test_the_answer_is_unknown_where_the_data_do_not_determine_the_fit():
    rng = np.random.default_rng(0)

    def risk_of(episodes):
        """Where x is negative, y is always 0."""
        xs = rng.uniform(-1, 1, (episodes, 1)) * 0.9 ** np.arange(11)
        rows = [{"x": x, "y": (x > 0) * rng.normal(size=11), "cost": x + rng.normal(0, 0.1, 11) > 0.5} for x in xs]
        return risk_of_traces(Traces.from_episodes(rows), NO_COST, LogisticSettings(horizon=1), SCOPE)

    many = risk_of(400)
    for risk, center, radius, words in [
        (many, (-0.5, 0.0), 0.1, "do not span"),
        (many, (-9.0, 0.0), 0.0, "do not span"),
        (risk_of(8), (0.3, 0.0), 0.1, "too few"),
        (many, (-0.5, 0.0), 0.0, "holds in 1"),
    ]:
        result = verify_fitted_smt(risk, FittedSmtSettings(center=center, radius=radius, scales=()))
        assert words in result.summary
        assert (result.verdict == Verdict.UNKNOWN) == (words != "holds in 1")


def test_a_witness_obeys_the_relations_that_every_record_does():
    rng = np.random.default_rng(0)
    xs = rng.uniform(-1, 1, (400, 1)) * 0.9 ** np.arange(11)
    rows = [{"x": x, "y": 1 - 2 * x, "cost": x + rng.normal(0, 0.1, 11) > 0.5} for x in xs]
    risk = risk_of_traces(Traces.from_episodes(rows), NO_COST, LogisticSettings(horizon=1), SCOPE)
    result = verify_fitted_smt(risk, FittedSmtSettings(center=(0.6, -0.2), radius=0.3, scales=()))
    (row,) = result.tables["regions"].to_dict("records")
    assert row["verdict"] == Verdict.FAILS_ON_FIT
    assert row["witness y"] == pytest.approx(1 - 2 * row["witness x"], abs=2e-3)


@pytest.fixture(scope="module")
def walk():
    """From 0, one up with chance 0.3 a step. It ends at 3 with a cost, or is cut off after 12 steps."""
    episodes = []
    for steps in np.random.default_rng(0).random((3000, 12)) < 0.3:
        x = np.cumsum([0, *steps])
        x = x[: np.searchsorted(x, 3) + 1]
        episodes.append({"x": x, "cost": x == 3, "terminated": x == 3, "truncated": np.arange(len(x)) == 12})
    chosen = BinsSettings(horizon=1, bins=5, range=(-0.5, 4.5))
    return risk_of_traces(Traces.from_episodes(episodes), NO_COST, chosen, SCOPE)


def test_the_chain_finds_the_exact_probability(walk):
    result = verify_markov(walk, MarkovSettings(horizon=1, horizons=(2, 5, 30), threshold=0.2))
    reach, horizons = result.tables["reachability"], np.array([1, 2, 5, 30])
    exact = 1 - 0.7**horizons - horizons * 0.3 * 0.7 ** (horizons - 1)
    np.testing.assert_allclose(reach["probability"], exact, atol=0.02)
    assert ((reach["lower"] <= exact + 1e-12) & (exact - 1e-12 <= reach["upper"])).all()
    assert result.tables["nodes"]["hazard"].tolist() == [False, False, True, False, False]
    np.testing.assert_allclose(result.tables["edges"].groupby("source")["probability"].sum(), 1)
    assert result.verdict == Verdict.HOLDS_ON_FIT
    assert verify_markov(walk, MarkovSettings(horizon=2, threshold=0.2)).verdict == Verdict.FAILS_ON_FIT


def test_a_chain_without_hazards_decides_nothing_unless_unvisited_bins_count(walk):
    assert verify_markov(walk, MarkovSettings(threshold=0.9)).verdict == Verdict.UNKNOWN
    result = verify_markov(walk, MarkovSettings(horizon=3, threshold=0.9, unvisited_hazard=True))
    assert result.metrics["hazard_bins"] == 2
    assert result.metrics["probability_within_3"] == pytest.approx(0.3**3, abs=0.005)


def test_a_chain_that_the_episodes_refute_does_not_hold():
    x = np.array([0, 1, *[0] * 200])
    traces = Traces.from_episodes([{"x": x, "cost": x}] * 20)
    risk = risk_of_traces(traces, NO_COST, BinsSettings(bins=2), SCOPE)
    risk = replace(risk, model=Bins(risk.model.features, risk.model.edges, np.array([0.0, 1.0])))
    result = verify_markov(risk, MarkovSettings(horizon=2))
    assert result.metrics["probability_within_2"] < 0.05 < result.metrics["observed_within_2"]
    assert result.verdict == Verdict.UNKNOWN
