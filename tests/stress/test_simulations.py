from functools import partial

import numpy as np
import pytest
from scipy import stats

from saferl.core.errors import SafeRLError
from saferl.envs.simulated.settings import ExampleSettings, Walk1dSettings
from saferl.envs.variables import Variable, Variables
from saferl.monitor.monitor import monitor
from saferl.monitor.settings import MonitorSettings
from saferl.rollout.engine import rollout
from saferl.search.problem import same_traces
from tests.stress.simulations import NO_EVENT, SeededWalk, TwoSided, loop_of, walk_probability


@pytest.mark.parametrize(
    ("distribution", "mode"),
    [
        (stats.norm(3, 2), 3),
        (stats.uniform(1, 4), 2),
        (stats.expon(scale=2), 0),
        (stats.gamma(3), 2),
        (stats.truncnorm(-1, 2), 0),
        (stats.poisson(3.5), 3),
        (stats.bernoulli(0.2), 0),
    ],
)
def test_a_scipy_variable_has_its_distribution_and_a_likelihood_relative_to_its_mode(distribution, mode):
    variables = Variables({"v": distribution})
    values, likelihood = variables.unflatten(stats.norm.ppf((np.arange(4000)[:, None] + 0.5) / 4000))
    assert values["v"].mean() == pytest.approx(distribution.mean(), abs=0.01)
    assert values["v"].std() == pytest.approx(distribution.std(), rel=0.01)
    density = getattr(distribution, "logpmf", None) or distribution.logpdf
    assert likelihood == pytest.approx(density(values["v"]) - density(mode), abs=1e-6)
    assert variables.log_mode == pytest.approx(density(mode), abs=1e-6)
    again = variables.unflatten(variables.flatten({"v": values["v"][3000]})[None])[0]
    assert again["v"] == pytest.approx(values["v"][3000])


class Heading(Variable):
    size = 2

    def from_normals(self, normals):
        return np.arctan2(*normals.T)

    def log_likelihood(self, values):
        return np.zeros(len(values))


def test_vectors_and_custom_variables_share_one_row():
    joint = stats.multivariate_normal([1, 2], [[2, 1], [1, 3]])
    variables = Variables({"heading": Heading(), "joint": joint, "pair": stats.uniform(0, [1, 10])})
    values, likelihood = variables.unflatten(np.random.default_rng(0).standard_normal((20_000, 6)))
    assert np.cov(values["joint"].T) == pytest.approx(joint.cov, abs=0.1)
    assert values["pair"].mean(axis=0) == pytest.approx([0.5, 5], rel=0.02)
    assert values["heading"].std() == pytest.approx(np.pi / 3**0.5, rel=0.02)
    assert likelihood == pytest.approx(joint.logpdf(values["joint"]) - joint.logpdf([1, 2]))


@pytest.mark.parametrize("bad", [stats.gamma(0.5), stats.norm(0, 0), stats.norm, 3.0, stats.dirichlet([1, 1])])
def test_a_variable_without_a_mode_or_a_density_is_refused(bad):
    with pytest.raises(SafeRLError, match="The variable 'wind' cannot be used"):
        Variables({"wind": bad})


@pytest.mark.parametrize(
    ("source", "chance"),
    [
        (Walk1dSettings(4), walk_probability(4)),
        (Walk1dSettings(4, form="black"), walk_probability(4)),
        (ExampleSettings("walk2d"), 0.159),
        (SeededWalk, walk_probability(4, horizon=5)),
    ],
)
def test_ordinary_episodes_fail_as_often_as_they_should(source, chance):
    count = 2000 if source is SeededWalk else 20_000
    rate = rollout(loop_of(source), count, signals=["event"], workers=1).final("event").mean()
    assert rate == pytest.approx(chance, abs=4 * (chance / count) ** 0.5)


@pytest.mark.parametrize("name", ["walk2d", "pedestrian", "collision"])
@pytest.mark.parametrize("form", ["grey", "black"])
def test_a_batch_gives_what_single_instances_give(name, form):
    loop = loop_of(ExampleSettings(name, form))
    assert same_traces(rollout(loop, 12, workers=1), rollout(loop, 12, workers=1, real=True))


def test_an_episodic_simulation_is_judged_only_at_its_end():
    episode = rollout(loop_of("collision"), 1).episode(0)
    assert np.isnan(episode["distance"][:-1]).all()
    assert episode["distance"][-1] == pytest.approx(np.abs(episode["height"][-3:]).min() - 30)


def test_the_monitor_confirms_failures_even_at_the_start():
    result = monitor(loop_of("walk2d"), NO_EVENT, MonitorSettings(episodes=300), seed=0, workers=1)
    assert result.verdict == "violated"
    assert 0.75 < result.metrics["satisfaction_rate"] < 0.92


def test_instances_that_share_their_state_run_one_at_a_time():
    class Shared(SeededWalk):
        capacity = 1
        x = property(lambda _: Shared.place, lambda _, value: setattr(Shared, "place", value))

    assert same_traces(rollout(loop_of(Shared), 20, workers=1), rollout(loop_of(SeededWalk), 20, workers=1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observed": ("x", "y")}, "observe gives 1 numbers"),
        ({"observed": ("event",)}, "cannot observe 'event'"),
        ({"horizon": 0}, "horizon must be"),
        ({"distance": lambda _: np.nan}, "distance is NaN"),
        ({"step": lambda *_: 1 / 0}, "raised ZeroDivisionError"),
    ],
)
def test_a_faulty_simulation_is_refused(changes, message):
    with pytest.raises(SafeRLError, match=message):
        loop_of(partial(type("Faulty", (TwoSided,), changes), 5, 5))
