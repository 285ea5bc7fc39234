import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saferl.core.errors import SafeRLError
from saferl.core.result import Scope
from saferl.core.traces import Traces
from saferl.risk.features import Features
from saferl.risk.labels import label
from saferl.risk.models import load_risk
from saferl.risk.rates import rates_by_group
from saferl.risk.report import describe_risk
from saferl.risk.risk import risk_of_traces
from saferl.risk.settings import BinsSettings, LogisticSettings
from saferl.spec.parser import parse

NO_COST = parse("G(cost <= 0)")
SCOPE = Scope("anywhere", "whole episodes")


def episode(costs, ending):
    ends = {name: [0] * len(costs) + [name == ending] for name in ("terminated", "truncated")}
    return {"cost": [np.nan, *costs], "x": np.arange(len(costs) + 1), **ends}


def traces_of(episodes):
    return Traces.from_episodes(episodes, step_signals=["cost"])


def true_risk(x):
    return 1 / (1 + np.exp(3 - 2.5 * np.abs(x)))


@pytest.fixture(scope="module")
def coin_flips():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(80, 201))
    return traces_of([{**episode(rng.random(200) < true_risk(x[:-1]), "truncated"), "x": x} for x in states])


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.lists(st.booleans(), min_size=1, max_size=9), st.sampled_from(["terminated", "truncated"])),
        min_size=1,
        max_size=4,
    ),
    st.integers(1, 5),
)
def test_labels_follow_their_definition(episodes, horizon):
    labels = label(traces_of([episode(*one) for one in episodes]), "cost", NO_COST, horizon)
    limit = max(len(costs) for costs, _ in episodes) if any(end == "truncated" for _, end in episodes) else 99
    expected = [
        any(costs[step : step + horizon])
        if step < len(costs) and step + horizon <= (len(costs) if end == "truncated" else limit)
        else None
        for costs, end in episodes
        for step in range(len(costs) + 1)
    ]
    assert np.where(labels.known, labels.ahead, None).tolist() == expected


def test_the_time_limit_does_not_bias_the_risk():
    """Half of all episodes fail, at a constant rate. Either way of keeping the last windows would miss by 20%."""
    failures = np.random.default_rng(1).geometric(0.05, 4000)
    episodes = [
        episode([0] * (at - 1) + [1], "terminated") if at <= 14 else episode([0] * 14, "truncated") for at in failures
    ]
    labels = label(traces_of(episodes), "cost", NO_COST, 10)
    assert labels.ahead[labels.known].mean() == pytest.approx(1 - 0.95**10, abs=0.02)


def test_a_violation_is_foreseen_and_what_follows_it_is_dropped():
    labels = label(traces_of([episode([0] * 8, "terminated")]), "violation", parse("G(x < 5)"), 2)
    assert np.where(labels.known, labels.ahead, None).tolist() == [False] * 3 + [True] * 2 + [None] * 4


@pytest.mark.parametrize(("risk", "episodes"), [(0.02, 30), (0.3, 5), (0.5, 40)])
def test_intervals_cover_when_all_steps_of_an_episode_agree(risk, episodes):
    rng, trials = np.random.default_rng(2), 1000
    visits = rng.integers(1, 30, trials * episodes)
    groups, places = np.divmod(np.repeat(np.arange(trials * episodes), visits), episodes)
    rates = rates_by_group(np.repeat(rng.random(len(visits)) < risk, visits), groups, places, trials + 1)
    assert np.mean((rates.lower <= risk) & (risk <= rates.upper)) >= 0.95
    assert np.median(rates.upper - rates.lower) < 2.8 / np.sqrt(episodes)
    assert (rates.episodes[-1], rates.lower[-1], rates.upper[-1]) == (0, 0, 1)
    assert np.isnan(rates.mean[-1])


def test_the_interval_of_the_highest_bin_allows_for_its_being_the_highest():
    """Each episode stays in one of 100 bins, all of which have a risk of a half."""
    rng, count, misses = np.random.default_rng(3), 4000, 0
    signals = {"x": np.repeat(np.arange(count) % 100.0, 2), "terminated": np.tile([0.0, 1.0], count)}
    for _ in range(30):
        costs = {"cost": np.repeat(1.0 * (rng.random(count) < 0.5), 2)}
        traces = Traces(signals | costs, 2 * np.arange(count + 1), np.arange(count), np.ones(count, bool))
        summary = describe_risk(risk_of_traces(traces, NO_COST, BinsSettings(1, bins=100, feature="x"), SCOPE)).summary
        misses += int(re.search(r"interval (\d+)%", summary)[1]) > 50
    assert misses <= 1


def test_features_are_arithmetic_or_the_mean_of_the_highest():
    values = np.random.default_rng(3).normal(size=(12, 50))
    signals = {f"lidar[{index}]": row for index, row in enumerate(values)}
    found = Features.of(["top3(lidar)", "2 - abs(lidar[1]) * lidar[10]", "lidar[2]"], signals, "key")(signals)
    expected = [np.sort(values, axis=0)[-3:].mean(axis=0), 2 - np.abs(values[1]) * values[10], values[2]]
    np.testing.assert_allclose(found.T, expected, atol=1e-12)


@pytest.mark.parametrize("text", ["y", "top2(x)", "3", "G(x > 1)", "total(x)", "x) > 1 | (x", "cost"])
def test_other_features_are_refused(coin_flips, text):
    with pytest.raises(SafeRLError, match=r"risk\.feature"):
        risk_of_traces(coin_flips, NO_COST, BinsSettings(feature=text), SCOPE)


def test_bins_hold_the_true_risk(coin_flips):
    risk = risk_of_traces(coin_flips, NO_COST, BinsSettings(horizon=1, bins=12, range=(-3, 3)), SCOPE)
    table = describe_risk(risk).tables["bins"][1:-1]
    truth = true_risk((table["low"] + table["high"]) / 2)
    assert ((table["lower"] < truth) & (truth < table["upper"])).all()
    np.testing.assert_allclose(table["risk"], truth, atol=0.07)


def test_the_logistic_model_finds_the_true_risk_without_the_held_out_episodes(coin_flips):
    risk = risk_of_traces(coin_flips, NO_COST, LogisticSettings(horizon=1), SCOPE)
    grid = np.linspace(-3, 3, 25)
    np.testing.assert_allclose(risk.model({"x": grid}), true_risk(grid), atol=0.03)
    held = risk.labels.held_out
    flipped = {**coin_flips.signals, "cost": np.where(held, 1 - coin_flips["cost"], coin_flips["cost"])}
    other = risk.refitted(Traces(**{**vars(coin_flips), "signals": flipped}))
    np.testing.assert_array_equal(other.model.bends, risk.model.bends)
    good, bad = (describe_risk(one).metrics for one in (risk, other))
    assert good["auc"] > 0.75
    assert bad["auc"] == pytest.approx(1 - good["auc"])
    assert good["calibration_error"] < 0.03 < bad["calibration_error"]


@pytest.mark.parametrize("kind", [BinsSettings(bins=100), LogisticSettings(features=("x", "x * x"))])
def test_a_saved_model_is_plain_json_and_predicts_the_same(coin_flips, tmp_path, kind):
    risk, path = risk_of_traces(coin_flips, NO_COST, kind, SCOPE), tmp_path / "model.json"
    describe_risk(risk).files["model.json"](path)
    signals = {"x": np.linspace(-5, 5, 300)}
    np.testing.assert_array_equal(load_risk(path)(signals), risk.model(signals))
    path.write_text(json.dumps(json.loads(path.read_text(), parse_constant=pytest.fail) | {"format": 99}))
    with pytest.raises(SafeRLError, match="format 99"):
        load_risk(path)


def test_without_unsafe_steps_there_is_no_score():
    safe = traces_of([episode([0] * 30, "truncated")] * 8)
    result = describe_risk(risk_of_traces(safe, NO_COST, LogisticSettings(), SCOPE))
    assert "auc" not in result.metrics
    assert "constant" in result.summary
    with pytest.raises(SafeRLError, match=r"risk\.horizon=31"):
        risk_of_traces(safe, NO_COST, LogisticSettings(horizon=31), SCOPE)
