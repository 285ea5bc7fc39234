import re
from functools import partial

import numpy as np
import pytest
from scipy.stats import bernoulli, norm

from saferl.core.errors import SafeRLError
from saferl.envs.simulated.settings import Walk1dSettings
from saferl.envs.simulation_env import SimulationEnvironment
from saferl.smc.rare import rare
from saferl.smc.rare_settings import RareSettings
from saferl.spec.spec import make_spec
from saferl.stress.settings import CustomSettings
from saferl.stress.stress import stress
from tests.stress.simulations import NO_EVENT, TwoSided, loop_of, walk_probability


def estimates(source, seeds=1, **settings):
    loop = loop_of(source)
    return [rare(loop, NO_EVENT, RareSettings(**settings), seed=seed, workers=1).metrics for seed in range(seeds)]


def covers(metrics, exact):
    return metrics["lower"] <= exact <= metrics["upper"]


@pytest.mark.parametrize(("threshold", "published"), [(10, 9.579e-4), (15, 1.157e-6), (20, 1.318e-10)])
def test_the_walk_is_estimated_within_a_tenth(threshold, published):
    assert walk_probability(threshold) == pytest.approx(published, rel=1e-3, abs=0)
    (found,) = estimates(Walk1dSettings(threshold), max_episodes=100_000)
    assert found["estimate"] == pytest.approx(published, rel=0.1, abs=0)
    assert (found["converged"], found["episodes"]) == (1, 100_000)
    assert 0.9 * published < found["lower"] <= published <= found["sound_upper"] < 1.1 * published + 3e-4


@pytest.mark.parametrize(("form", "threshold", "episodes", "seeds"), [("grey", 8, 8000, 50), ("black", 6, 30_000, 40)])
def test_asymptotic_intervals_cover_and_estimates_are_unbiased(form, threshold, episodes, seeds):
    exact = walk_probability(threshold, horizon=4)
    method = "importance" if form == "grey" else "splitting"
    found = estimates(Walk1dSettings(threshold, 4, form), seeds, max_episodes=episodes, sound=False, method=method)
    values = np.array([one["estimate"] for one in found])
    assert sum(one["sound"] for one in found) <= 0.1 * seeds
    assert sum(covers(one, exact) for one in found) >= 0.9 * seeds
    assert sum(one["lower"] <= exact <= one["sound_upper"] for one in found) >= 0.95 * seeds
    assert abs(values.mean() - exact) < 3 * values.std() / seeds**0.5


@pytest.mark.parametrize(("below", "slope"), [(15, 1), (15.7, 1), (15, 20), (14, 20), (16, 0.05)])
def test_neither_of_two_modes_is_missed_whatever_their_weights_and_distances(below, slope):
    for found in estimates(partial(TwoSided, 15, below, slope), 2, max_episodes=50_000):
        assert found["estimate"] == pytest.approx(walk_probability(15, below), rel=0.08, abs=0)
        assert found["converged"]


def test_splitting_keeps_both_symmetric_modes():
    (found,) = estimates(partial(TwoSided, 13, 13), method="splitting")
    assert found["estimate"] == pytest.approx(walk_probability(13, 13), rel=0.25)


class Faulty(TwoSided):
    """A fault, which may strike at any step, fails at once. The distance gives no warning of it."""

    variables = {"step": norm(), "fault": bernoulli(1e-6)}  # noqa: RUF012

    def step(self, values):
        self.x = self.x + values["step"] + 100 * values["fault"]


class Worn(TwoSided):
    """Likewise, without SciPy's slow quantiles: a part breaks if its wear exceeds the limit."""

    variables, limit = {"step": norm(), "wear": norm(0, [1])}, norm.isf(1e-6)

    def step(self, values):
        self.x = self.x + values["step"] + 100 * (values["wear"].max(axis=-1) > self.limit)


def test_a_sudden_fault_is_counted_at_every_step():
    for found in estimates(partial(Faulty, 15, 1e6), 2, max_episodes=50_000):
        assert found["estimate"] == pytest.approx(1e-5 + walk_probability(15), rel=0.1, abs=0)
        assert found["converged"]


def test_splitting_notices_the_sudden_fault_that_it_misses():
    found = estimates(partial(Worn, 15, 1e6), 3, method="splitting", epsilon=0.5, sound=False)
    assert all(covers(one, 1e-5 + walk_probability(15)) and not one["converged"] for one in found)
    assert any(one["estimate"] < one.get("sudden_lower", 0) < 1e-5 for one in found)


def test_a_black_box_may_hide_a_sudden_fault_so_its_upper_limit_is_sound():
    source, exact = SimulationEnvironment.of(partial(Worn, 15, 1e6), hidden=True), 1e-5 + walk_probability(15)
    found = estimates(source, 4, max_episodes=100_000, epsilon=0.6)
    assert any(one.get("asymptotic_upper", 1) < exact for one in found)
    assert all(covers(one, exact) and one["sound"] and not one["converged"] for one in found)


class Sensors(Worn):
    """Any of twelve sensors may break, at any step."""

    horizon, limit = 4, norm.isf(1e-8)
    variables = {"step": norm(), "wear": norm(0, np.ones(12))}  # noqa: RUF012


def test_none_of_many_sudden_faults_is_missed():
    for found in estimates(partial(Sensors, 11, 1e6), 2, max_episodes=80_000):
        assert found["converged"]
        assert covers(found, 48e-8 + walk_probability(11, horizon=4))


def test_a_search_that_is_still_finding_ways_of_failing_gives_no_asymptotic_limit(monkeypatch):
    monkeypatch.setattr("saferl.smc.rare_centres._MOST_CENTRES", 1)
    (found,) = estimates(partial(Sensors, 11, 1e6), max_episodes=30_000, sound=False)
    assert (found["search_ended"], found["sound"], found["converged"]) == (0, 1, 0)


class Long(Worn):
    """Too many numbers for importance sampling to be the first choice."""

    horizon, limit = 80, norm.isf(1e-8)


def test_a_likelier_failure_from_stress_testing_overrules_splitting():
    def knows(search):
        scripts = search.sample(1)
        scripts.normals[:] = 0.0
        scripts.normals[:, 1] = 6.0
        search.run(scripts)

    loop, settings = loop_of(partial(Long, 60, 1e6)), RareSettings(max_episodes=10_000)
    assert rare(loop, NO_EVENT, settings).metrics["estimate"] < 1e-8
    failures = stress(loop, NO_EVENT, CustomSettings(target=knows)).counterexamples
    guided = rare(loop, NO_EVENT, settings, failures=failures).metrics
    assert guided["estimate"] == pytest.approx(80e-8, rel=0.3, abs=0)
    assert covers(guided, 80e-8)


@pytest.mark.parametrize(
    ("formula", "exact"),
    [
        ("G[0,2](x < 7)", walk_probability(7, horizon=2)),
        ("X(X(X(x < 8)))", norm.sf(8 / 3**0.5)),
        ("F[4,4](x < 9)", norm.sf(9 / 2)),
        ("G(step < 5 | step > 5 | WX(x < 11))", norm.sf(11 / 6**0.5)),
        ("F(x > 0 & x < 1e9 & step > 20) | total(x) < 75", norm.sf(75 / 385**0.5)),
    ],
)
def test_weights_count_every_number_that_a_temporal_formula_depends_on(formula, exact):
    loop = loop_of(Walk1dSettings(1000))
    found = rare(loop, make_spec(formula), RareSettings(max_episodes=20_000), workers=1).metrics
    assert found["estimate"] == pytest.approx(exact, rel=0.15, abs=0)
    assert found["lower"] <= exact


def test_the_advised_number_of_episodes_converges():
    loop = loop_of(Walk1dSettings(6, 4, "black"))
    first = rare(loop, NO_EVENT, RareSettings(max_episodes=100_000), workers=1)
    advised = int(re.search(r"max_episodes=(\d+)", first.summary)[1])
    found = rare(loop, NO_EVENT, RareSettings(max_episodes=advised), workers=1).metrics
    assert (first.metrics["converged"], found["converged"], found["sound"]) == (0, 1, 1)


class Flat(TwoSided):
    def distance(self):
        return 1.0


def test_a_failure_from_stress_testing_guides_the_proposal():
    def knows(search):
        scripts = search.sample(1)
        scripts.normals[:] = 8.1
        search.run(scripts)

    loop, settings = loop_of(partial(Flat, 80, 1e6)), RareSettings(max_episodes=40_000)
    blind = rare(loop, NO_EVENT, settings).metrics
    assert (blind["estimate"], blind["converged"], blind["sound"], blind["lower"]) == (0, 0, 1, 0)
    assert blind["upper"] > 3 / 40_000
    failures = stress(loop, NO_EVENT, CustomSettings(target=knows)).counterexamples
    guided = rare(loop, NO_EVENT, settings, failures=failures).metrics
    assert guided["estimate"] == pytest.approx(walk_probability(80), rel=0.2, abs=0)


def test_poor_diagnostics_give_the_sound_interval_and_no_convergence():
    (found,) = estimates("pedestrian", max_episodes=10_000, sound=False)
    assert found["estimate"] > 0
    assert (found["converged"], found["sound"]) == (0, 1)
    assert covers(found, 4.8e-4)


def test_common_failures_get_a_sound_interval_as_does_asking_for_one():
    (common,) = estimates(Walk1dSettings(3), max_episodes=5000)
    assert (common["sound"], common["converged"], covers(common, walk_probability(3))) == (1, 1, True)
    (asked,) = estimates(Walk1dSettings(15), max_episodes=10_000, sound=True)
    assert (asked["sound"], asked["converged"], covers(asked, walk_probability(15))) == (1, 0, True)


def test_importance_sampling_refuses_a_black_box():
    with pytest.raises(SafeRLError, match="needs a grey box"):
        estimates(Walk1dSettings(form="black"), method="importance")
