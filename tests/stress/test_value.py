from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saferl.core.errors import SafeRLError
from saferl.core.network import Activation
from saferl.stress.adversary import NetworkAdversary
from saferl.stress.settings import ValueSettings
from saferl.stress.value import ValueNetwork, make_section, verify_value
from tests.builders import random_layers

ALIGNED = {"axes": {"x": (0, 10), "y": (-2, 3)}}
LINEAR = {"axes": {"along": (-1, 4), "y": (0, 5)}, "directions": {"along": {"x": 2, "y": -1}}, "fixed": {"x": 1}}


def adversary(rng, activation=Activation.RELU):
    *hidden, last = random_layers(rng, [3, 8, 2], activation, 2.0)
    actor = (*hidden, replace(last, activation=Activation.TANH))
    critics = tuple(random_layers(rng, [5, 8, 8, 1], activation, 2.0) for _ in range(3))
    limits = np.array([[-3.0, -3], [3, 3]])
    return NetworkAdversary(("x", "y", "step"), np.array([0.0, -5, 0]), np.full(3, 10.0), limits, actor, critics, 7.0)


@settings(max_examples=12)
@given(
    st.integers(0, 1000),
    st.sampled_from(["mean", "spread"]),
    st.sampled_from([Activation.RELU, Activation.TANH]),
    st.sampled_from([ALIGNED, LINEAR]),
)
def test_decided_cells_agree_with_the_networks_and_tile_the_section(seed, statistic, activation, shape):
    rng = np.random.default_rng(seed)
    network = ValueNetwork(adversary(rng, activation), statistic)
    section = make_section(network.adversary, ValueSettings(low=0, **shape))

    def values(shares):
        return network(section.origin + section.box.at(shares) @ section.basis)

    low, high = np.quantile(values(rng.random((500, 2))), [0.3, 0.7])
    regions = verify_value(network, section, ValueSettings(low=low, high=high, tolerance=0.01))
    assert sum(regions.shares.values()) == pytest.approx(1)
    assert min(regions.shares["proved"], regions.shares["violated"]) > regions.shares["unknown"] / 2
    assert (regions.high - regions.low)[regions.outcomes == 2].max() <= 0.01
    for within in ([0, 0], [0, 1], [1, 0], [1, 1], *rng.random((4, 2))):
        found = values(regions.low + within * (regions.high - regions.low))
        holds = (low <= found) & (found <= high)
        assert holds[regions.outcomes == 0].all()
        assert not holds[regions.outcomes == 1].any()


def test_bounds_on_single_points_cover_float32_rounding():
    network = ValueNetwork(adversary(rng := np.random.default_rng(0)))
    section = make_section(network.adversary, ValueSettings(low=0, **LINEAR))
    points = section.box.at(rng.random((500, 2)))
    low, high = network.bounds(section, points, points)
    values = network(np.column_stack([1 + 2 * points[:, 0], points[:, 1] - points[:, 0], np.zeros(500)]))
    assert np.all((low <= values) & (values <= high))
    assert np.all(high - low < 0.02)


def test_an_unknown_input_is_refused():
    with pytest.raises(SafeRLError, match=r"no input 'stp'\. Did you mean 'step'"):
        make_section(adversary(np.random.default_rng(0)), ValueSettings(low=0, fixed={"stp": 1}))
