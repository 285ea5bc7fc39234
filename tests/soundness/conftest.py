import os

import pytest


@pytest.fixture(scope="session")
def seeds():
    """`seeds(n)` is the first n. SAFERL_CAMPAIGN=50 runs fifty times as many, and `pytest -s` shows the counts."""
    return lambda count: range(count * int(os.environ.get("SAFERL_CAMPAIGN", "1")))
