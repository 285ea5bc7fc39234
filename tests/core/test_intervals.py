import json
import math

from hypothesis import given
from hypothesis import strategies as st

from saferl.core.intervals import shown


@given(st.floats(-1e9, 1e9), st.floats(1e-12, 1e3))
def test_an_interval_as_text_holds_the_interval_and_little_more(lower, share):
    upper = lower + share * (abs(lower) + 1e-20)
    low, high = json.loads(shown(lower, lower, upper)[1])
    assert low <= lower <= upper <= high
    assert high - low <= 1.03 * (upper - lower)


def test_open_and_empty_intervals_have_a_text():
    assert shown(math.nan, -math.inf, math.inf) == ("nan", "[-inf, inf]")
    assert shown(0.1, 0.1, 0.1) == ("0.1", "[0.1, 0.1]")
    assert shown(1, 0.99963, 1) == ("1", "[0.99963, 1]")
