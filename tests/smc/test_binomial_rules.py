"""The rules for probabilities, against an exact recursion over all sequences of outcomes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from saferl.smc.methods import RESERVE, Question, choose_method
from saferl.smc.stopping import InverseBinomial, SequentialClopperPearson
from saferl.smc.tally import UNIT, Tally


def tally_of(count, hits):
    rows = [[value, value, weight, value * weight] for value, weight in ((0, count - hits), (1, hits)) if weight]
    deviations = hits * (count - hits) / count
    return Tally(
        UNIT, buckets=np.array(rows, float), count=int(count), total=float(hits), squared_deviations=deviations
    )


def stops(ends, most):
    """Each (trials, hits) at which a rule ends, and the share of the sequences to it that did not end sooner."""
    alive, found = np.ones(1), []
    for count in range(1, most + 1):
        hits = np.arange(count + 1.0)
        alive = (np.append(alive, 0) * (count - hits) + np.append(0, alive) * hits) / count
        live = np.flatnonzero(alive)
        if not len(live):
            break
        ended = live[ends(np.full(len(live), float(count)), hits[live])]
        found += [(count, k, alive[k]) for k in ended]
        alive[ended] = 0
    return np.array(found).T


def chances(points, p):
    counts, hits, shares = points
    return shares * stats.binom.pmf(hits, counts, p)


def worst_miss(points, intervals, every=1):
    """The chance of a miss jumps at the limits, so those are tried from both sides, beside a grid."""
    lower, upper = np.array(intervals).T
    tried = np.concatenate([lower[::every] - 1e-12, upper[::every] + 1e-12, np.linspace(0, 1, 41)])
    return max(chances(points[:, (p < lower) | (p > upper)], p).sum() for p in tried.clip(0, 1))


@pytest.fixture(scope="module")
def default_rule():
    plan = choose_method(Question(binomial=True, epsilon=0.01)).plan
    return plan, stops(plan.ends, 12_000)


@pytest.mark.parametrize(("p", "most"), [(0.5, 11_300), (0.05, 2_500), (0.001, 400), (0.999, 400)])
def test_mean_episodes_of_the_default_rule(default_rule, p, most):
    weights = chances(default_rule[1], p)
    assert weights.sum() == pytest.approx(1)
    assert weights @ default_rule[1][0] <= most


def test_the_default_rule_covers_every_probability(default_rule):
    plan, points = default_rule
    rare = points[:, 2 * points[1] <= points[0]]
    found = {(n, k): plan.interval(tally_of(n, k)) for n, k in rare[:2].T}
    assert all(one is not None and one.half_width <= 0.01 for one in found.values())
    intervals = [found.get((n, k)) or 1 - np.flip(found[n, n - k]) for n, k in points[:2].T]
    assert 0.03 < worst_miss(points, intervals, every=101) <= 0.05 * (1 - RESERVE)


@given(st.floats(0.06, 0.7), st.sampled_from([0.4, 0.1, 0.04, 0.002]))
@settings(max_examples=12)
def test_sequential_clopper_pearson_covers_at_any_setting(epsilon, kappa):
    rule = SequentialClopperPearson(epsilon, kappa)
    points = stops(rule.ends, 2000)
    assert chances(points, 0.5).sum() == pytest.approx(1)
    intervals = [rule.interval(tally_of(n, k)) or UNIT for n, k in points[:2].T]
    assert worst_miss(points, intervals, every=3) <= kappa


def test_a_stop_of_an_uncalibrated_rule_does_not_count():
    rule = SequentialClopperPearson(0.01, 0.05)
    knots = np.arange(40.0)
    rule.__dict__["_boundary"] = knots, rule._sizes_at(knots, caution=0)
    assert rule.interval(tally_of(rule.sizes(5), 5)) is None


@pytest.mark.parametrize(("epsilon", "kappa"), [(1e-3, 0.04), (1e-5, 1e-6), (1e-9, 0.04)])
def test_small_epsilons_are_calibrated_too(epsilon, kappa):
    rule = SequentialClopperPearson(epsilon, kappa)
    for hits in (0, 1, 7, 30, 1000, 50_000):
        assert rule.interval(tally_of(rule.sizes(hits), hits)).half_width <= epsilon


@pytest.mark.parametrize("p", [0.02, 0.3, 0.9, 1.0])
def test_inverse_binomial_covers(p):
    rule = InverseBinomial(0.3, 0.05)
    law = stats.nbinom(rule.hits, p, loc=rule.hits)
    counts = np.arange(rule.hits, law.ppf(1 - 1e-7) + 1) if p < 1 else np.array([rule.hits])
    lower, upper = np.array([rule.interval(Tally(count=n)) for n in counts]).T
    covering = counts[(lower <= p) & (p <= upper)]
    assert law.cdf(covering[-1]) - law.cdf(covering[0] - 1) >= 0.95


def test_mean_episodes_for_a_relative_error():
    plan = choose_method(Question(binomial=True, epsilon=0.1, relative=True)).plan
    assert plan.hits / 0.01 <= 45_000
    for count in (plan.hits, 10_000, 10**9):
        assert plan.interval(Tally(count=count)).half_width <= 0.1 * plan.hits / count


@pytest.mark.parametrize("method", ["auto", "hoeffding", "dkw", "betting", "betting_bentkus", "ebstop"])
def test_fixed_runs_cover_every_probability(method):
    plan = choose_method(Question(binomial=True, size=60, method=method)).plan
    points = stops(plan.ends, 60)
    assert worst_miss(points, [plan.interval(tally_of(n, k)) for n, k in points[:2].T]) <= 0.05


@pytest.mark.parametrize("p", [0.01, 0.2, 0.5, 0.95])
def test_the_reserve_never_misses_with_more_than_its_share(p):
    """An observer who stops at the first wrong interval is the worst that limits, Ctrl-C and resumes can be."""
    bets = choose_method(Question(binomial=True, epsilon=0.05)).running.keywords["bets"]
    needed, outcomes = np.log(2 / (0.05 * RESERVE)), np.array([0.0, 1.0])

    def wrong(counts, hits):
        weights = np.column_stack([counts - hits, hits])
        return (
            np.maximum(bets.log_capital(p, outcomes, weights), bets.log_capital(1 - p, 1 - outcomes, weights)) >= needed
        )

    assert 1e-4 < chances(stops(wrong, 600), p).sum() <= 0.05 * RESERVE


@pytest.mark.parametrize("threshold", [0.01, 0.3, 0.9])
def test_both_errors_of_the_test_are_bounded(threshold):
    points = stops(choose_method(Question(binomial=True, threshold=threshold)).plan.ends, 800)
    rejects = points[1] / points[0] > threshold
    for p in np.linspace(0, threshold, 9):
        assert chances(points, p)[rejects].sum() <= 0.05
    for p in np.linspace(threshold, 1, 9):
        assert chances(points, p)[~rejects].sum() <= 0.05
    fewest_possible = np.log(0.05) / np.log1p(-threshold)
    assert fewest_possible <= points[0][~rejects].min() <= 1.25 * fewest_possible + 1
