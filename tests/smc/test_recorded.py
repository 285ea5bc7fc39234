"""Statistical model checking of recorded traces."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from saferl.core.errors import SafeRLError
from saferl.core.traces import Traces
from saferl.smc.recorded import smc_traces
from saferl.smc.settings import FixedSettings, PropertySettings, SequentialSettings
from saferl.spec.spec import make_spec

SPEC = make_spec("G(x < 1)")
SAFE, UNSAFE = {"x": [0, 0], "reward": [1, 1]}, {"x": [0, 2], "reward": [1, 0]}
# 20 finished safe ones, 5 finished unsafe ones, 2 unsafe ones that are cut off, and 3 that are cut off while safe.
TRACES = replace(
    Traces.from_episodes([SAFE] * 20 + [UNSAFE] * 7 + [SAFE] * 3),
    finished=np.arange(30) < 25,
    episodes=np.arange(100, 130),
)


def test_inconclusive_traces_widen_the_interval_both_ways():
    result = smc_traces(TRACES, SPEC, FixedSettings())
    assert (result.metrics["episodes"], result.metrics["inconclusive"], result.metrics["converged"]) == (30, 3, 1)
    assert result.metrics["lower"] == pytest.approx(stats.binomtest(7, 30).proportion_ci().low)
    assert result.metrics["upper"] == pytest.approx(stats.binomtest(10, 30).proportion_ci().high)
    assert "independent" in result.assumptions[0]


def test_a_return_that_is_cut_off_may_be_anything_within_its_bounds():
    settings = FixedSettings(properties={"return": PropertySettings(gamma=1, bounds=(0, 3), method="hoeffding")})
    metrics = smc_traces(TRACES, SPEC, settings).metrics
    radius = 3 * np.sqrt(np.log(40) / 60)
    assert (metrics["return/lower"], metrics["return/upper"]) == pytest.approx((45 / 30 - radius, 60 / 30 + radius))
    assert metrics["return/inconclusive"] == 5


def test_the_first_episodes_can_be_chosen():
    assert smc_traces(TRACES, SPEC, FixedSettings(episodes=25)).metrics["estimate"] == 0.2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (SequentialSettings(), "smc=fixed"),
        (FixedSettings(episodes=31), "only 30"),
        (FixedSettings(properties={"return": PropertySettings(sound=False)}), "episode 125 is cut off"),
        (FixedSettings(properties={"return": PropertySettings(bounds=(1.5, 3))}), "Episode 120"),
        (FixedSettings(properties={"cost": PropertySettings(bounds=(0, 1))}), "env.cost_key"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(SafeRLError, match=message):
        smc_traces(TRACES, SPEC, settings)
