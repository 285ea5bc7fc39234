import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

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
