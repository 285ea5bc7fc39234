import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from saferl.bounds import affine
from saferl.bounds.crown import Crown
from saferl.bounds.lirpa import Lirpa, start_worker
from saferl.bounds.relaxation import Slopes, activate, relax
from saferl.bounds.spreads import spreads
from saferl.core.network import Activation, Layer, Network
from tests.builders import random_layers

CURVED = [Activation.RELU, Activation.TANH, Activation.SIGMOID]
METHODS = ["interval", "crown", "alpha"]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
seeds = st.integers(0, 2**32)


def random_network(rng):
    """Up to four hidden layers, with any mix of activations, the last layer's included."""
    sizes = rng.integers(1, 9, rng.integers(2, 7))
    # Deep networks that are much wider than their input take a path of their own.
    sizes[1:-1] *= rng.choice([1, 5])
    layers = random_layers(rng, sizes, Activation.RELU, rng.choice([0.5, 2, 10]))
    kinds = rng.choice(4, len(layers), p=[0.1, 0.5, 0.25, 0.15])
    kinds[-1] *= rng.integers(2)
    return Network(tuple(Layer(x.weight, x.bias, Activation(kind)) for x, kind in zip(layers, kinds, strict=True)))


def evaluations(network, points):
    """The float32 network in two orders of summation."""
    values = torch.from_numpy(points.astype(np.float32))
    for layer in network.layers:
        products = values[:, None] * torch.from_numpy(layer.weight)
        sums = torch.cat([products, torch.from_numpy(layer.bias).expand(len(values), -1)[..., None]], 2)
        values = activate(layer.activation, sum(sums.flip(2).unbind(2)))
    return np.stack([network.outputs(points), values.numpy()]).astype(np.float64)


def boxes(rng, count, size, radius):
    centers = rng.normal(size=(count, size))
    return (centers - radius).astype(np.float32), (centers + radius).astype(np.float32)


@pytest.mark.parametrize("activation", CURVED)
@pytest.mark.parametrize("free", [False, True])
def test_lines_enclose_the_activation_and_touch_it(activation, free):
    rng = np.random.default_rng(0)
    low, width = rng.normal(size=(2, 3000)) * 10.0 ** rng.integers(-9, 3, (2, 3000))
    low, high = torch.tensor(low), torch.tensor(low + np.abs(width) * (rng.random(3000) < 0.9))
    lines = relax(activation, low, high, Slopes(*torch.tensor(rng.uniform(-0.2, 1.2, (2, 3000)))) if free else None)
    points = low.lerp(high, torch.linspace(0, 1, 401, dtype=torch.float64)[:, None])
    values, slack = activate(activation, points), 1e-14 * (1 + points.abs())
    for gaps in (values - lines.lower * points - lines.below, lines.upper * points + lines.above - values):
        assert (gaps >= -slack).all()
        assert (gaps.amin(0) <= (high - low) / 400 + 1e-12).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=40)
@given(seed=seeds, radius=st.sampled_from([0, 1e-6, 0.02, 0.5, 30]))
def test_no_point_lies_outside_a_bound(method, device, seed, radius):
    rng = np.random.default_rng(seed)
    network = random_network(rng)
    low, high = boxes(rng, 5, network.input_size, radius * rng.random((5, network.input_size)))
    rows = rng.normal(size=(2, network.output_size))
    lowest, highest = Crown(network.layers, method, device).bounds(low, high, rows)
    points = np.clip(rng.uniform(2.0 * low - high, 2.0 * high - low, (300, *low.shape)), low, high)
    values = (evaluations(network, points.reshape(-1, network.input_size)) @ rows.T).reshape(-1, 5, 2)
    assert np.all((lowest <= values) & (values <= highest))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=25)
@given(seed=seeds, size=st.sampled_from([1e-5, 0.02, 0.5]))
def test_an_affine_form_follows_the_network_at_every_symbol_value(method, device, seed, size):
    rng = np.random.default_rng(seed)
    network = random_network(rng)
    shape, rows = (network.input_size, 4), rng.normal(size=(2, network.output_size))
    center, generators = rng.normal(size=shape), size * rng.normal(size=(3, *shape))
    noise = size * rng.random(shape) * rng.integers(2)
    inputs = affine.to_float32(affine.linear_form(center, generators, noise))
    form = Crown(network.layers, method, device).enclose(inputs, rows)
    symbols = rng.uniform(-2, 2, (200, 3)).clip(-1, 1)
    points = center + np.tensordot(symbols, generators, 1) + noise * rng.choice([-1, 1], (200, *shape))
    values = evaluations(network, points.transpose(0, 2, 1).reshape(-1, network.input_size)) @ rows.T
    values = values.reshape(2, 200, 4, 2).swapaxes(2, 3)
    assert np.all((form.low <= values) & (values <= form.high))
    assert np.all(np.abs(values - form.center - np.tensordot(symbols, form.generators, 1)) <= form.radius)


@settings(max_examples=60)
@given(seed=seeds, exponents=st.lists(st.sampled_from([-45, -20, 0, 0, 0, 12]), min_size=4, max_size=4))
def test_spreads_in_float32_are_never_below_those_in_float64(seed, exponents):
    rng = np.random.default_rng(seed)
    shapes = (5, 7, 30), (5, 1, 7), (2, 5, 1, 30), (2, 30, 6)
    directions, lengths, slopes, weights = (
        torch.tensor(rng.normal(size=shape) * 10.0**exponent) for shape, exponent in zip(shapes, exponents, strict=True)
    )
    lengths, slopes = lengths.abs(), slopes.clamp(-1, 1)
    shared, apart = torch.einsum("bkn,sbxn,snm->sbkm", directions, slopes, weights)
    exact = torch.stack([lengths @ (shared - apart).abs(), lengths @ (shared + apart).abs()])
    found = torch.stack(spreads(directions, lengths, slopes, weights, 2))
    assert (found >= exact).all()
    assert any(exponents) or torch.allclose(found, exact, rtol=1e-3)


def textbook_crown(layers, low, high, rows):
    """The lower bound of a ReLU network on one box, by full substitution for every neuron."""
    ranges, enters = [], (low, high)

    def lowest(factors, depth):
        offset, factors = factors @ layers[depth].bias, factors @ layers[depth].weight
        for layer, (down, up) in zip(layers[:depth][::-1], ranges[:depth][::-1], strict=True):
            chord = np.maximum(up, 0) / (np.maximum(up, 0) - np.minimum(down, 0))
            offset = offset - np.minimum(factors, 0) @ (chord * np.minimum(down, 0))
            factors = factors * np.where(factors > 0, chord > 0.5, chord)
            offset, factors = offset + factors @ layer.bias, factors @ layer.weight
        return offset + np.minimum(factors * low, factors * high).sum(axis=1)

    for depth, layer in enumerate(layers[:-1]):
        unit, ends = np.eye(len(layer.bias)), layer.weight * np.array(enters)[:, None]
        down = np.maximum(lowest(unit, depth), ends.min(axis=0).sum(axis=1) + layer.bias)
        up = np.minimum(-lowest(-unit, depth), ends.max(axis=0).sum(axis=1) + layer.bias)
        ranges.append((down, up))
        enters = np.maximum(down, 0), np.maximum(up, 0)
    return lowest(rows, len(layers) - 1)


@pytest.mark.parametrize("hidden", [(16,), (64, 48), (12, 40, 12)])
def test_the_short_cuts_give_what_full_substitution_gives(hidden):
    rng = np.random.default_rng(1)
    layers = random_layers(rng, (6, *hidden, 3), Activation.RELU)
    low, high = boxes(rng, 700, 6, 0.2)
    ours = Crown(layers).bounds(low, high, np.eye(3))[0][::20]
    exact = [textbook_crown(layers, *box, np.eye(3)) for box in zip(low[::20], high[::20], strict=True)]
    close = np.isclose(ours, exact, atol=1e-3, rtol=0)
    # Deeper down, a stable neuron keeps its interval, which can change a later slope.
    assert close.all() if len(hidden) < 3 else close.mean() > 0.9


@pytest.mark.parametrize("activation", CURVED)
def test_each_method_is_tighter_than_the_one_before(activation):
    rng = np.random.default_rng(2)
    layers, box = random_layers(rng, (4, 16, 16, 2), activation, 2.0), boxes(rng, 16, 4, 0.3)
    plain, crown, alpha = (np.diff(Crown(layers, each).bounds(*box, np.eye(2)), axis=0) for each in METHODS)
    assert np.all(alpha <= crown + 1e-12)
    assert alpha.mean() < 0.99 * crown.mean() < 0.7 * plain.mean()
    late = Crown(layers, "alpha")
    late.deadline = 0.0
    np.testing.assert_allclose(np.diff(late.bounds(*box, np.eye(2)), axis=0), crown)


@pytest.mark.parametrize("method", METHODS)
def test_cancellation_in_float32_is_covered(method):
    """The exact sum is 1. In float32 it is 0 in one order and 1 in another."""
    point = np.array([[1e8, 1.0, -1e8]])
    low, high = Crown([Layer([[1, 1, 1]], [0])], method).bounds(point, point, np.eye(1))
    assert low <= 0 and high >= 1


@pytest.mark.parametrize("method", METHODS)
def test_overflow_and_nan_give_no_bound_and_spare_the_other_boxes(method):
    layers = [Layer([[1e20]], [0], Activation.TANH), *[Layer([[1.0]], [0], Activation.RELU)] * 2, Layer([[0.0]], [1])]
    points = np.array([[1e20], [np.nan], [np.inf], [1.0]])
    low, high = Crown(layers, method).bounds(points, points, np.eye(1))
    assert np.isnan(low[:3]).all() and np.isnan(high[:3]).all()
    assert 0.99 < low[3] <= 1 <= high[3] < 1.01


@pytest.mark.parametrize("method", METHODS)
def test_an_empty_batch(method):
    layers, nothing = random_layers(np.random.default_rng(0), (2, 4, 4, 4, 1), Activation.RELU), np.zeros((0, 2))
    assert Crown(layers, method).bounds(nothing, nothing, np.eye(1))[0].shape == (0, 1)


@pytest.mark.extras
@pytest.mark.parametrize("activation", CURVED)
def test_bounds_are_as_tight_as_those_of_auto_lirpa(activation):
    rng = np.random.default_rng(3)
    layers, rows = random_layers(rng, (10, 32, 32, 2), activation), np.array([[1.0, -1.0]])
    low, high = boxes(rng, 32, 10, 0.05)
    values = Network(layers).outputs((low + high) / 2) @ rows.T
    with start_worker() as worker:
        for method, tolerance in zip(METHODS, (1.002, 1.02, 1.03), strict=True):
            theirs = Lirpa(worker, layers, method).bounds(low, high, rows)
            ours = Crown(layers, method).bounds(low, high, rows)
            assert np.all((theirs[0] < values) & (values < theirs[1]))
            assert 0.9 < np.mean(np.diff(ours, axis=0) / np.diff(theirs, axis=0)) < tolerance
