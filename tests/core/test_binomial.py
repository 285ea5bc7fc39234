import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from saferl.core.binomial import clopper_pearson


def test_the_ends_have_closed_forms():
    assert clopper_pearson(0, 100) == pytest.approx((0, 1 - 0.025**0.01))
    assert clopper_pearson(100, 100, 0.01) == pytest.approx((0.005**0.01, 1))
    assert clopper_pearson(0, 0) == (0, 1)


@given(st.integers(1, 80), st.floats(0, 1), st.sampled_from([0.01, 0.05, 0.3]))
def test_each_end_is_wrong_at_most_half_of_kappa(trials, p, kappa):
    chance = np.array([math.comb(trials, k) * p**k * (1 - p) ** (trials - k) for k in range(trials + 1)])
    lower, upper = clopper_pearson(np.arange(trials + 1), trials, kappa)
    assert max(chance[lower > p].sum(), chance[upper < p].sum()) <= kappa / 2 + 1e-12


def test_a_thousand_successes_in_very_many_trials():
    """Here SciPy's own inverse gives a lower limit above the upper one. The Poisson limit is the reference."""
    for successes in (999, 1000):
        expected = [stats.gamma.ppf(0.025, successes), stats.gamma.ppf(0.975, successes + 1)]
        assert np.multiply(clopper_pearson(successes, 2e8), 2e8) == pytest.approx(expected, rel=1e-5)
