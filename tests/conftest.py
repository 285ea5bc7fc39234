"""Fixtures that every test folder shares."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

# Seeded, and without a deadline: the first example of a test may compile a kernel.
settings.register_profile(
    "saferl", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("saferl")


@pytest.fixture(scope="session")
def shared_data():
    """Third-party agents and benchmark instances, which are not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"needs the third-party data in {folder}")
    return folder


@pytest.fixture(scope="session")
def zoo(shared_data):
    return shared_data / "zoo"


@pytest.fixture(scope="session")
def cartpole():
    from saferl.envs.factory import make_environment

    return make_environment("cartpole")
