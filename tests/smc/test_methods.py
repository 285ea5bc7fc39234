"""The methods on samples: against scipy, and by seeded simulation."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from saferl.core.errors import SafeRLError
from saferl.smc.betting import Bets
from saferl.smc.classical import bentkus, bentkus_size
from saferl.smc.methods import Question, choose_method
from saferl.smc.tally import UNBOUNDED, UNIT, Interval, Tally
from saferl.smc.tracker import Tracker

# Each is a sampler on [0, 1] and its mean.
REWARDS = {
    "skewed": (lambda rng, n: rng.beta(0.2, 4, n), 0.2 / 4.2),
    "rare spike": (lambda rng, n: np.where(rng.random(n) < 0.004, 1.0, 0.1), 0.1036),
    "rare crash": (lambda rng, n: np.where(rng.random(n) < 0.01, 0.0, rng.uniform(0.9, 1, n)), 0.99 * 0.95),
    "coin": (lambda rng, n: 1.0 * (rng.random(n) < 0.5), 0.5),
}


def run(values, **question):
    return Tracker.start("p", Question(**question)).fed(np.asarray(values, float))


def limits(values, **question):
    return run(values, size=len(values), **question).latest()[2:4]


def final(question, values):
    return choose_method(question).plan.interval(question.empty_tally().plus(values))


@pytest.mark.parametrize("hits", [0, 1, 17, 50])
@pytest.mark.parametrize(("method", "theirs"), [("auto", "exact"), ("wilson", "wilsoncc")])
def test_binomial_intervals_agree_with_scipy(method, theirs, hits):
    expected = stats.binomtest(hits, 50).proportion_ci(0.9, theirs)
    assert limits(np.arange(50) < hits, binomial=True, method=method, kappa=0.1) == pytest.approx(expected)


def test_intervals_for_a_mean_agree_with_scipy():
    values = np.random.default_rng(0).beta(2, 5, 300)
    mean = values.mean()
    assert limits(values, method="student_t") == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    assert limits(values, method="normal") == pytest.approx(stats.norm.interval(0.95, mean, stats.sem(values, ddof=0)))
    radius = math.sqrt(math.log(40) / 600)
    assert limits(values, method="hoeffding") == pytest.approx((mean - radius, mean + radius))
    grid = np.linspace(0, 1, 200_001)
    cdf = stats.ecdf(values).cdf.evaluate(grid)
    expected = [np.mean(1 - np.clip(cdf + shift, 0, 1)) for shift in (radius, -radius)]
    assert limits(values, method="dkw") == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("level", [0.05, 0.5, 0.9])
def test_quantiles_agree_with_scipy(level):
    values = np.random.default_rng(1).lognormal(size=400)
    expected = stats.quantile_test(values, p=level).confidence_interval()
    question = {"statistic": "quantile", "bounds": UNBOUNDED}
    assert limits(values, level=level, **question) == tuple(expected)
    assert limits(values, level=1 - level, tail="upper", **question) == tuple(expected)
    assert run(values, level=level, **question).latest().estimate == np.quantile(values, level, method="inverted_cdf")


@pytest.mark.parametrize("reward", REWARDS)
@pytest.mark.parametrize("method", ["betting", "betting_bentkus", "dkw", "hoeffding", "ebstop"])
def test_fixed_intervals_cover(method, reward):
    draw, mean = REWARDS[reward]
    rng, question = np.random.default_rng(2), Question(size=150, method=method, kappa=0.2)
    lower, upper = np.array([final(question, draw(rng, 150)) for _ in range(60)]).T
    assert np.mean((lower <= mean) & (mean <= upper)) >= 0.8


def test_the_coverage_test_catches_an_unsound_method():
    draw, mean = REWARDS["rare crash"]
    rng, question = np.random.default_rng(2), Question(size=50, sound=False, kappa=0.2)
    lower, upper = np.array([final(question, draw(rng, 50)) for _ in range(60)]).T
    assert np.mean((lower <= mean) & (mean <= upper)) < 0.8


@pytest.mark.parametrize("reward", REWARDS)
def test_sequential_betting_covers_at_every_look(reward):
    draw, mean = REWARDS[reward]
    rng = np.random.default_rng(3)
    runs = [run(draw(rng, 1000), epsilon=0.06, kappa=0.2) for _ in range(15)]
    assert all(one.converged and one.latest().half_width <= 0.06 for one in runs)
    assert np.mean([all(look.lower <= mean <= look.upper for look in one.state.looks) for one in runs]) >= 0.8


@pytest.mark.parametrize("size", [None, 1000])
@pytest.mark.parametrize(
    ("statistic", "tail", "truth"),
    [
        ("quantile", "lower", 0.04),
        ("quantile", "upper", 0.64),
        ("cvar", "lower", 0.04 / 3),
        ("cvar", "upper", 0.488 / 0.6),
    ],
)
def test_tails_cover_at_every_look(statistic, tail, truth, size):
    rng = np.random.default_rng(4)
    question = {"statistic": statistic, "tail": tail, "level": 0.2, "size": size, "kappa": 0.2}
    runs = [run(rng.random(1000) ** 2, **question) for _ in range(20)]
    assert np.mean([all(look.lower <= truth <= look.upper for look in one.state.looks) for one in runs]) >= 0.7
    assert np.mean([one.latest().estimate for one in runs]) == pytest.approx(truth, abs=0.01)
    assert max(one.latest().half_width for one in runs) < 0.16


def test_mean_episodes_for_a_reward_of_low_variance():
    rng = np.random.default_rng(5)
    runs = [run(rng.normal(0.5, 0.05, 2000).clip(0, 1), epsilon=0.01) for _ in range(8)]
    assert all(one.converged for one in runs)
    assert np.mean([one.count for one in runs]) <= 500


def test_a_reward_at_both_bounds_needs_fewer_episodes_than_hoeffdings_bound():
    one = run(np.random.default_rng(5).integers(2, size=20_000), epsilon=0.01)
    assert one.converged
    assert one.count < math.log(2 / 0.05) / (2 * 0.01**2)


@pytest.mark.parametrize(("radius", "kappa"), [(0.3, 0.2), (0.1, 1e-6), (0.05, 0.02), (0.001, 0.02)])
def test_the_size_planned_for_bentkus_is_enough_for_any_samples(radius, kappa):
    size = bentkus_size(radius, kappa)
    totals = np.concatenate([np.linspace(0, size, 21), size / 2 + np.linspace(-3, 3, 25)])
    widest = max(bentkus(Tally(UNIT, count=size, total=total), kappa).half_width for total in totals)
    assert 0.7 * radius < widest <= radius


@given(st.floats(0.01, 0.99), st.lists(st.floats(0.001, 1), min_size=3, max_size=3), st.integers(1, 12))
@settings(max_examples=25)
def test_bentkus_covers_any_three_values_exactly(middle, odds, size):
    values, chances = np.array([0, middle, 1]), np.divide(odds, sum(odds))
    counts = np.array([(a, b, size - a - b) for a in range(size + 1) for b in range(size + 1 - a)])
    lower, upper = np.array([bentkus(Tally(UNIT, count=size, total=total), 0.2) for total in counts @ values]).T
    masses = stats.multinomial.pmf(counts, size, chances)
    assert max(masses[lower > values @ chances].sum(), masses[upper < values @ chances].sum()) <= 0.1


@pytest.mark.parametrize(("bounds", "value"), [((0, 0.7), 0.7), ((-0.7, 0), -0.7)])
def test_samples_at_a_bound_whose_mean_rounds_past_it(bounds, value):
    question = Question(bounds=Interval(*bounds), size=1000)
    look = Tracker.start("return", question).fed(np.full(1000, value)).latest()
    assert abs(look.estimate) > 0.7 and look.method == "betting_bentkus"
    assert look.lower <= value <= look.upper and 0.7 * math.log(40) / 1000 < look.upper - look.lower < 0.01


def test_a_stake_without_a_share_does_not_drown_the_others():
    tally = Tally(UNIT).plus(np.ones(100_000))
    assert 1 - 1e-4 < Bets.against(1.0).lower_limit(tally, 0.025) < 0.025 ** (1 / 100_000)


@pytest.mark.parametrize("method", ["auto", "ebstop", "sequential_student_t", "chow_robbins"])
def test_relative_error_of_a_negative_mean(method):
    values = np.random.default_rng(6).uniform(-120, -80, 20_000)
    one = run(values, bounds=Interval(-200, 0), epsilon=0.02, relative=True, method=method)
    assert one.converged
    assert one.latest().half_width <= -0.02 * one.latest().estimate
    assert one.latest().estimate == pytest.approx(-100, abs=3)


@pytest.mark.parametrize("method", ["clopper_pearson", "hoeffding", "dkw"])
def test_fixed_size_methods_plan_for_the_worst_case(method):
    one = run(np.arange(2000) % 2, binomial=True, epsilon=0.05, method=method)
    assert one.converged
    assert one.latest().method == method
    assert 0.0495 < one.latest().half_width <= 0.05


@pytest.mark.parametrize("method", ["auto", "betting", "ebstop", "wilson", "normal", "student_t", "chow_robbins"])
def test_no_failure_is_not_certainty(method):
    for question in ({"size": 1000}, {"epsilon": 1e-4}, {"epsilon": 0.1, "relative": True}):
        look = run(np.zeros(1000), binomial=True, method=method, **question).latest()
        assert look.lower == 0
        assert look.upper > 1 - 0.05 ** (1 / 1000)


def test_ebstop_heeds_kappa():
    values = np.random.default_rng(7).random(20_000)
    loose, strict = (run(values, method="ebstop", epsilon=0.1, relative=True, kappa=k).count for k in (0.2, 1e-6))
    assert strict > 1.5 * loose


@given(st.lists(st.integers(1, 3000), max_size=6), st.booleans(), st.booleans())
@settings(max_examples=8)
def test_batches_change_nothing(cuts, binomial, relative):
    values = np.random.default_rng(8).random(3000)
    values = values.round() if binomial else values
    whole = run(values, binomial=binomial, epsilon=0.1, relative=relative)
    parts = Tracker.start("p", whole.question)
    for part in np.split(values, sorted(cuts)):
        parts = parts.fed(part)
    assert whole.converged
    assert parts.state.looks == whole.state.looks


@given(st.lists(st.floats(0, 1), min_size=1, max_size=60), st.floats(0.01, 0.99))
def test_a_coarse_histogram_only_loses_capital(values, mean):
    values, bets = np.array(values), Bets.around(0.1)
    tally = Tally(UNIT, capacity=4).plus(values[:7]).plus(values[7:])
    assert len(tally.buckets) <= 4
    assert tally.squared_deviations == pytest.approx(values.var() * len(values), abs=1e-12)
    assert bets.log_capital(mean, *tally.spread()) <= bets.log_capital(mean, values, np.ones(len(values))) + 1e-9


def test_a_coarse_histogram_only_widens_tail_intervals():
    values = np.random.default_rng(9).random(500)
    for statistic in ("quantile", "cvar"):
        plan = choose_method(Question(size=500, statistic=statistic, level=0.3)).plan
        coarse, exact = (plan.interval(Tally(UNIT, capacity).plus(values)) for capacity in (8, 500))
        assert coarse.lower < exact.lower < exact.upper < coarse.upper


def test_memory_stays_flat():
    rng, tracker = np.random.default_rng(10), Tracker.start("p", Question(method="ebstop", epsilon=1e-6))
    for _ in range(20):
        tracker = tracker.fed(rng.random(100_000))
    assert tracker.count == 2_000_000
    assert tracker.state.tally.buckets.size + len(tracker.state.pending) + 5 * len(tracker.state.looks) < 25_000


@pytest.mark.parametrize(
    ("bad", "binomial", "message"), [(np.nan, False, "finite"), (1.5, False, "bounds"), (0.5, True, "0 or 1")]
)
def test_a_bad_sample_names_its_episode_unless_the_run_ends_first(bad, binomial, message):
    values = np.zeros(500)
    values[321] = bad
    with pytest.raises(SafeRLError, match=f"Episode 321.*{message}"):
        run(values, binomial=binomial, epsilon=0.001)
    assert run(values, binomial=binomial, epsilon=0.1).converged


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bounds": UNBOUNDED}, r"smc.bounds=\[low,high\].*smc.sound=false"),
        ({"bounds": UNBOUNDED, "statistic": "cvar"}, "bounds"),
        ({"method": "wilson"}, "0 or 1"),
        ({"method": "hoeffding", "relative": True}, "in advance"),
        ({"method": "inverse_binomial", "binomial": True}, "a relative"),
        ({"method": "betting", "statistic": "quantile"}, "estimates a mean"),
    ],
)
def test_refusals_say_what_to_set(changes, message):
    with pytest.raises(SafeRLError, match=message):
        choose_method(replace(Question(epsilon=0.1), **changes))
