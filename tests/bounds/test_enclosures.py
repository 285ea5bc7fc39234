"""No value that floating-point evaluation gives may lie outside an enclosure."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saferl.bounds import affine, lines
from saferl.bounds.graph import enclose
from saferl.bounds.linearization import Linearizer
from saferl.bounds.symbols import absorb_radius, narrow, range_where_non_negative
from saferl.core import ops
from saferl.core.expr import as_expr, var
from saferl.core.network import Activation, Layer, Network
from saferl.core.program import Program
from tests.builders import random_layers

seeds = st.integers(0, 2**32)
UNARY = [
    ops.sin,
    ops.cos,
    ops.tanh,
    ops.exp,
    ops.log,
    ops.sqrt,
    ops.floor,
    ops.float32,
    abs,
    lambda a: -a,
    lambda a: a**2,
]
BINARY = [
    *(lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a / b, ops.minimum, ops.maximum),
    *(lambda a, b: a < b, lambda a, b: a <= b, lambda a, b: a == b, lambda a, b: ops.where(a > 0, b, a * 3)),
]


def random_boxes(rng, rows, batch):
    center = rng.normal(size=(rows, batch)) * 10.0 ** rng.integers(-2, 2, batch)
    center[rng.random(center.shape) < 0.1] = 0.0
    radius = rng.random((rows, batch)) * rng.choice([0, 1e-15, 1e-8, 1e-3, 0.1, 1, 10], batch)
    return center - radius, center + radius


def random_symbols(rng, shape):
    """Often at the ends, where enclosures are tight."""
    return np.clip(rng.uniform(-2, 2, shape), -1, 1)


def points_in(box, symbols):
    return np.clip(box.center + np.einsum("knb,kb->nb", box.generators, symbols), box.low, box.high)


def symbols_of(box, points):
    return (points.astype(np.longdouble) - box.center) / np.maximum(box.spread, 1e-300)


def assert_encloses(form, symbols, values):
    known = np.broadcast_to(form.finite, values.shape)
    assert ((form.low <= values) & (values <= form.high))[known].all()
    wide = np.longdouble
    linear = 0.0 if form.generators is None else np.einsum("k...b,kb->...b", form.generators.astype(wide), symbols)
    with np.errstate(invalid="ignore"):
        assert (np.abs(values - form.center.astype(wide) - linear) <= form.radius)[known].all()
    return known.mean()


@given(seeds)
@settings(max_examples=150)
def test_random_expressions(seed):
    rng = np.random.default_rng(seed)
    nodes = [var("x"), var("y"), as_expr(float(rng.integers(-2, 3))), as_expr(rng.normal())]
    for _ in range(12):
        a, b = (nodes[i] for i in rng.integers(len(nodes), size=2))
        nodes.append(
            UNARY[rng.integers(len(UNARY))](a) if rng.random() < 0.5 else BINARY[rng.integers(len(BINARY))](a, b)
        )
    program = Program("xy", nodes)
    box = affine.box(*random_boxes(rng, 2, 200), symbols=2)
    forms = enclose(program, box.rows())
    for _ in range(4):
        points = points_in(box, random_symbols(rng, (2, 200)))
        symbols, values = symbols_of(box, points), program(points)
        assert np.mean([assert_encloses(form, symbols, row) for form, row in zip(forms, values, strict=True)]) > 0.25


@pytest.mark.parametrize(
    ("rule", "function"),
    [
        *((lines.sin, np.sin), (lines.cos, np.cos), (lines.tanh, np.tanh), (lines.exp, np.exp), (lines.log, np.log)),
        *((lines.sqrt, np.sqrt), (lines.square, np.square), (lines.reciprocal, np.reciprocal), (lines.absolute, abs)),
        *((lines.relu, lambda x: np.maximum(x, 0)), (lines.sigmoid, lambda x: 1 / (1 + np.exp(-x)))),
    ],
)
def test_lines_enclose_their_function_and_tighten_quadratically(rule, function):
    (low,), (high,) = random_boxes(np.random.default_rng(0), 1, 3000)
    x = np.clip(np.linspace(low, high, 101), low, high)
    with np.errstate(all="ignore"):
        slope, offset, error, lowest, highest = rule(low, high)
        exact, known = function(x), np.isfinite(error + lowest + highest)
        assert known.mean() > 0.2
        assert (np.abs(exact - slope * x.astype(np.longdouble) - offset) <= error)[:, known].all()
        assert ((lowest <= exact) & (exact <= highest))[:, known].all()
    assert rule(np.array(0.999), np.array(1.001)).error < 2e-6


def test_whole_numbers_and_clipped_values_stay_exact():
    x = affine.box(np.array([[-9.0]]), np.array([[9.0]]), 1).rows()
    outputs = [abs(ops.clip(var("x") * 1.1, -8, 8)) <= 8, (var("x") > 0) + (var("x") < 1) <= 2]
    assert all(affine.is_true(form).all() for form in enclose(Program("x", outputs), x))


@given(seeds, st.sampled_from(Activation), st.sampled_from([(), (40,), (16, 16), (8, 8, 8)]))
@settings(max_examples=80)
def test_networks_in_two_orders_of_summation(seed, activation, hidden):
    import torch

    rng = np.random.default_rng(seed)
    layers = random_layers(rng, [3, *hidden, 2], activation, scale=rng.choice([1, 5]))
    low, high = (ends.astype(np.float32).astype(float) for ends in random_boxes(rng, 3, 100))
    box = affine.box(low, high, 3)
    rows = np.array([[1.0, 0], [1, -1]])
    form = Linearizer(layers).enclose(box, rows)
    for _ in range(3):
        inputs = points_in(box, random_symbols(rng, (3, 100))).astype(np.float32)
        symbols = symbols_of(box, inputs)
        theirs = torch.from_numpy(inputs.T)
        for layer in layers:
            theirs = torch.nn.functional.linear(theirs, torch.from_numpy(layer.weight), torch.from_numpy(layer.bias))
            theirs = (
                theirs if layer.activation is Activation.IDENTITY else getattr(torch, activation.name.lower())(theirs)
            )
        for outputs in (Network(layers).outputs(inputs.T), theirs.numpy()):
            assert assert_encloses(form, symbols, rows @ outputs.T) == 1


def test_a_network_that_may_overflow_has_no_bounds():
    layers = (Layer([[1e30]], [0.0], Activation.RELU), Layer([[1e30]], [0.0], Activation.TANH))
    box = affine.box(np.array([[1.0]]), np.array([[2.0]]), 1)
    assert not Linearizer(layers).enclose(box, np.eye(1)).finite.any()


@given(seeds)
def test_cutting_and_reducing_symbols_loses_no_point(seed):
    rng = np.random.default_rng(seed)
    form = affine.linear_form(
        rng.normal(size=(2, 500)), rng.normal(size=(8, 2, 500)) ** 3 / 8, rng.random((2, 500)) / 9
    )
    symbols = random_symbols(rng, (8, 500))
    values = form.center + np.einsum("knb,kb->nb", form.generators, symbols) + form.radius * rng.uniform(-0.99, 0.99)
    low, high = range_where_non_negative(form[0], 2)
    kept = values[0] >= 0
    assert ((low <= symbols[:2]) & (symbols[:2] <= high))[:, kept].all() and (high - low < 2).any()
    low, high, symbols = low[:, kept], high[:, kept], symbols[:, kept]
    symbols[:2] = (2 * symbols[:2] - low - high) / (high - low)
    assert_encloses(narrow(form[:, kept], low, high), symbols, values[:, kept])

    reduced = absorb_radius(form, 2)
    direction = rng.normal(size=2)
    before, after = (
        np.abs(direction @ f.generators).sum(axis=0) + np.abs(direction) @ f.radius for f in (form, reduced)
    )
    assert reduced.generators.shape == form.generators.shape and (after >= before).all()
