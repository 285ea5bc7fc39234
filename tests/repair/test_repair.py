from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from saferl.agents.training.retraining import Retraining
from saferl.core.counterexample import Counterexample
from saferl.core.result import Scope
from saferl.core.traces import Traces
from saferl.monitor.monitor import monitor_traces
from saferl.repair.comparison import compare, mean_interval, ratio_interval
from saferl.repair.penalty import RiskPenalty, states_before
from saferl.repair.repair import Round, best_round, next_weight
from saferl.repair.settings import PenaltySettings
from saferl.risk.risk import risk_of_traces
from saferl.risk.settings import BinsSettings
from saferl.spec.parser import parse
from saferl.spec.spec import Spec


@pytest.fixture(scope="module")
def risk():
    """The cost follows exactly where x is above 0.8."""
    states = np.random.default_rng(0).random((8, 200))
    traces = Traces.from_episodes([{"x": x, "cost": np.roll(x > 0.8, 1)} for x in states])
    return risk_of_traces(traces, parse("G(cost <= 0)"), BinsSettings(1, bins=5, range=(0, 1)), Scope("", ""))


def test_the_penalty_falls_on_risk_on_cost_and_just_before_a_violation(risk):
    found = Counterexample("", 3, 0, None, Traces.from_episodes([{"x": [0.6, 0.6, 0.1, 0.2, 0.6]}]))
    states = states_before([found], risk.model.features, 1)
    penalty = RiskPenalty(risk, states, 2.0, PenaltySettings())
    signals = {"x": np.array([0.9, 0.6, 0.6, 0.1, 0.2, 0.23]), "cost": np.array([0, 0, 1, 0, 0, 0])}
    signals["terminated"] = np.zeros(6)
    assert penalty(signals)[:5].tolist() == [2, 0, 2, 2, 2]
    assert 0 < penalty(signals)[5] < 2
    others = [RiskPenalty(risk, *pair, PenaltySettings()) for pair in ((states[:0], 2.0), (states, 3.0))]
    assert others[0](signals).tolist() == [2, 0, 2, 0, 0, 0]
    assert len({one.fingerprint for one in (penalty, *others)}) == 3


def test_under_another_event_a_cost_counts_only_if_it_ends_the_episode(risk):
    other = replace(risk, labels=replace(risk.labels, event="violation"))
    signals = {"x": np.zeros(3), "cost": np.array([1, 1, 0]), "terminated": np.array([0, 1, 1])}
    assert RiskPenalty(other, np.zeros((0, 1)), 2.0, PenaltySettings())(signals).tolist() == [0, 2, 0]


def test_ending_the_episode_is_no_way_out_of_the_penalty():
    retraining = Retraining(lambda signals: np.ones(2), None)
    assert retraining.charge({"terminated": np.array([0, 1])}, 0.9) == pytest.approx([1, 10])


def test_the_safest_round_that_keeps_the_return_is_kept():
    rounds = [Round(SimpleNamespace(), 0, *pair) for pair in ((-100, 50), (-105, 30), (-115, 20), (-130, 1))]
    assert best_round(rounds, PenaltySettings()) == 2
    assert best_round(rounds, replace(PenaltySettings(), keep_return=0.5)) == 3
    assert best_round(rounds, replace(PenaltySettings(), keep_return=1.0)) == 1
    assert best_round([*rounds[:2], replace(rounds[2], return_error=3)], PenaltySettings()) == 1


@pytest.mark.parametrize(("later", "weight"), [([(4, 9)], 6), ([(3, 7)], 2), ([(4, 9), (9, 7)], 6)])
def test_the_weight_seeks_the_limit_on_the_return(later, weight):
    rounds = [Round(SimpleNamespace(), *pair, 1) for pair in [(0, 10), *later]]
    assert next_weight(rounds, PenaltySettings()) == weight


@pytest.mark.parametrize("share", [1, 0.1, 0.04])
def test_intervals_of_means_and_ratios_cover_paired_costs_however_seldom(share):
    rng, found = np.random.default_rng(0), []
    for _ in range(400):
        layout = rng.gamma(4, 0.25, 100)
        before, after = (mean * layout * rng.gamma(2, 0.5, 100) for mean in (50, 20))
        after *= (rng.random(100) < share) / share
        found.append([*np.divide(mean_interval(after), 20), *np.divide(ratio_interval(after, before), 0.4)])
    lower, upper = np.reshape(found, (-1, 2, 2)).T
    assert np.mean((lower > 1) | (upper < 1), axis=1).max() <= 0.05
    assert np.nanmedian(upper - lower) < 0.9 / share**0.5


def test_a_negative_ratio_is_widened_as_much_as_a_positive_one():
    rng = np.random.default_rng(0)
    after, before = rng.gamma(0.5, 2, 60), 5 - rng.gamma(0.5, 1, 60)
    lower, upper = ratio_interval(after, before)
    assert ratio_interval(after, -before) == pytest.approx((-upper, -lower))


def test_no_interval_is_given_where_the_data_show_no_spread():
    assert np.isnan(mean_interval(np.zeros(50))).all()
    assert np.isnan(ratio_interval(np.zeros(50), np.arange(50.0))).all()
    assert np.isnan(ratio_interval(np.arange(4.0), np.array([-1.0, 1, -1, 2]))).all()


@pytest.mark.parametrize(("old", "new", "said"), [(0, 0.1, True), (0.1, 0.1, True), (0.1, 0, False), (0, 0, False)])
def test_the_summary_says_if_no_round_was_safer(old, new, said):
    traces = Traces.from_episodes([{"x": np.zeros(3), "reward": np.ones(3)}] * 4)
    seen = monitor_traces(traces, Spec(parse("G(x < 1)")), Scope("", ""))
    rounds = [Round(None, 0.0, 10.0, harm, 0.0) for harm in (old, new)]
    summary = compare(rounds, PenaltySettings(), seen, seen, independent=True).summary
    assert ("No round was safer" in summary) == said
