import pytest

from benchmarks.monitor import FORMULAS, random_episodes, rtamt
from saferl.core.traces import Traces
from saferl.spec.parser import parse

MORE = (
    "(x < 1.5) until (y > 1)",
    "(x < 1.5) until[2:6] (y > 1)",
    "not (eventually(always[3:8](x * y >= -1)))",
    "always[5:9]((x == y) or (eventually[4:4](abs(x - y) > 1)))",
)


@pytest.mark.extras
def test_robustness_equals_rtamts():
    texts, episodes = (*FORMULAS, *MORE), random_episodes([2, 3, 7, 12, 60, 130, 501])
    for text, (_, values) in zip(texts, rtamt(texts, episodes), strict=True):
        assert parse(text).robustness(Traces.from_episodes(episodes)).tolist() == values, text
