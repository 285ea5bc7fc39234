"""Each margin by itself, on numbers where it is all that stands between a bound and the true value."""

from fractions import Fraction

import numpy as np
import pytest

from saferl.bounds import affine, lines
from saferl.bounds.crown import Crown
from saferl.bounds.graph import enclose
from saferl.bounds.linearization import Linearizer
from saferl.bounds.symbols import narrow
from saferl.core import ops
from saferl.core.expr import var
from saferl.core.network import Activation, Layer, Network
from saferl.core.program import Program
from saferl.rollout.lattice import Lattice
from saferl.shield.grid.grid import Grid
from saferl.smc.betting import Bets, betting
from saferl.smc.tally import UNIT, Tally
from saferl.verify.smt.query import Question
from saferl.verify.smt.smtlib import Query, number

X, Y = var("x"), var("y")
IDENTITY = Layer([[1.0]], [0.0])
#: Layers and an input at which float32 and exact arithmetic part.
NETWORKS = {
    "cancellation": ([Layer([[1, 1, 1]], [0])], [1e8, 1.0, -1e8]),
    "a long sum": ([Layer(np.ones((1, 201)), [0])], [1.0, *[2.0**-10 + 2.0**-25] * 200]),
    "a sum that rounds upwards": ([Layer([[1, 1]], [0])], [2.0**24, 3.0]),
    "underflow": ([Layer([[1e-30]], [0])], [2.0**-100]),
    "sigmoid": ([Layer([[1.0]], [0], Activation.SIGMOID)], [2.0**-30]),
    "a sign that rounding decides": ([Layer([[1, 1]], [-(2**24)], Activation.RELU), IDENTITY], [0.75, 2.0**24]),
    "a sign that rounds upwards": ([Layer([[1, 1, 1]], [2**24], Activation.RELU), IDENTITY], [3, -(2**24), -3.5]),
}


def exact(values):
    return np.vectorize(Fraction, otypes=[object])(values)


def at(*values):
    return affine.box(*[np.array(values, np.float64)[:, None]] * 2, len(values))


def is_model(query, term, value):
    query.require(f"(= {query.text(term)} {number(float(value))})")
    return Question("\n".join(query.lines), ()).solve(60)[0] == "sat"


def new_query():
    return Query(presolve=False, segments=4, tolerance=1e-3)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("method", ["affine", "interval", "crown", "smt"])
def test_a_network_s_float32_value_lies_within_its_bounds(name, method):
    layers, point = NETWORKS[name]
    value, inputs = float(Network(tuple(layers)).outputs(np.array([point]))[0, 0]), at(*point)
    # Another library's sigmoid may be this far off.
    value += 4e-7 * (name == "sigmoid")
    if method == "smt":
        query = new_query()
        terms = list(map(query.anywhere_in, inputs.rows()))
        assert is_model(query, query.network(layers, Linearizer(layers).layer_bounds(inputs), terms)[0], value)
    else:
        bounds = (Linearizer(layers) if method == "affine" else Crown(layers, method)).enclose(inputs, np.eye(1))
        assert bounds.low.item() <= value <= bounds.high.item()


@pytest.mark.parametrize(
    ("expression", "x", "y"),
    [
        (ops.float32(X), 0.1, 0),
        (ops.float32(X), 1e-46, 0),
        (X + Y, 1.0, 1e-17),
        (X * 0.1 + Y, 3.0, -0.3),
        (X * Y, 0.1, 0.7),
        (X / Y, 1.0, 3.0),
        (ops.sin(X), 3.0, 0),
    ],
)
def test_a_float64_value_lies_within_its_bounds_and_its_term(expression, x, y):
    program, inputs, query = Program("xy", [expression]), at(x, y).rows(), new_query()
    value, (bounds,) = program(np.array([[x], [y]])).item(), enclose(program, inputs)
    assert bounds.low.item() <= value <= bounds.high.item()
    (term,) = query.run(program, [query.anywhere_in(one, name) for one, name in zip(inputs, "xy", strict=True)])
    known = {"|x|": x, "|y|": y, "1.0": 1.0}
    linear = sum(Fraction(factor) * Fraction(known[symbol]) for symbol, factor in term.factors.items())
    assert abs(linear - Fraction(value)) <= term.slack
    assert is_model(query, term, value)


def test_a_network_reads_a_float64_observation_as_float32():
    (seen,) = enclose(Network((IDENTITY,)).input_program, at(0.1).rows())
    assert seen.low.item() <= float(np.float32(0.1)) <= seen.high.item()


def test_a_comparison_is_exact_where_both_sides_meet():
    touching = affine.box(np.array([[0.0], [1.0]]), np.array([[1.0], [2.0]]), 2).rows()
    truths = enclose(Program("xy", [X < Y, X <= Y, Y < X, Y <= X]), touching)
    assert [(one.low.item(), one.high.item()) for one in truths] == [(0, 1), (1, 1), (0, 0), (0, 1)]


@pytest.mark.parametrize("undefined", [ops.log(X), ops.sqrt(X), 1 / X, ops.float32(X * 1e39)])
def test_a_value_that_may_be_undefined_has_no_bounds_and_decides_nothing(undefined):
    inputs = affine.box(np.array([[-1.0]]), np.array([[2.0]]), 1).rows()
    value, *truths = enclose(Program("x", [undefined, undefined < 1e300, ~undefined]), inputs)
    assert not value.finite.any()
    assert [(one.low.item(), one.high.item()) for one in truths] == [(0, 1)] * 2


def test_narrowed_symbols_still_reach_both_ends():
    low, high = np.sort(np.random.default_rng(0).uniform(-1, 1, (2, 1, 200)) ** 5, axis=0)
    ones = np.ones((1, 200))
    narrowed = narrow(affine.linear_form(0 * ones, ones[None], 0 * ones), low, high)
    center, reach = exact(narrowed.center), exact(narrowed.generators[0])
    assert np.all((center - reach <= exact(low)) & (exact(high) <= center + reach))


def near_faces(lattice, rng):
    """States on the faces of cells, give or take rounding."""
    return lattice.inverse @ rng.integers(-900, 900, (2, 400)) * (1 + rng.integers(-2, 3, (2, 400)) * 2.0**-52)


def test_the_cells_of_a_state_hold_it_in_exact_arithmetic():
    rng = np.random.default_rng(0)
    lattice = Lattice(rng.normal(size=(2, 2)) * 100)
    states = near_faces(lattice, rng)
    unrounded = affine.Affine(states, np.zeros((2, *states.shape)), 0 * states, states, states, 0 * states)
    low, high, _ = lattice.cover(unrounded, 1 << 20)
    indices = exact(lattice.matrix) @ exact(states)
    assert np.all((low <= indices) & (indices <= high + 1))


def test_a_cell_of_an_ill_conditioned_lattice_holds_its_exact_corners():
    lattice = Lattice(np.array([[1.0, 0.7], [1.0, 0.7008]]))
    (a, b), (c, d) = exact(lattice.matrix)
    indices = np.tile(np.arange(1, 900), (2, 1))
    cells = lattice.states(indices, 2)
    corners = np.array([[d, -b], [-c, a]]) / (a * d - b * c) @ indices
    linear = exact(cells.center) - exact(cells.generators).sum(axis=0)
    assert np.all(abs(corners - linear) <= exact(cells.radius))


def test_a_shield_s_cell_holds_every_angle_that_is_located_in_it():
    """After many turns, `locate` rounds an angle into a cell that it lies just outside."""
    sides, on_ring = np.array([1000]), np.array([True])
    grid = Grid(np.array([[1000 / (2 * np.pi)]]), np.array([0]), sides, on_ring, on_ring, ~on_ring)
    faces = np.random.default_rng(0).integers(10**10, 10**11, (1, 400))
    states = faces / grid.matrix
    cells = grid.blocks(grid.locate(states)[None], 1)
    turns = np.floor(grid.matrix @ states).astype(np.int64) // 1000
    within_turn = exact(states) - turns.astype(object) * Fraction(2 * np.pi)
    assert np.all((exact(cells.low) <= within_turn) & (within_turn <= exact(cells.high)))
    back = grid.indices_of(affine.box(*[within_turn.astype(float)] * 2, 1))
    assert np.all((np.floor(back.low) <= grid.locate(states)) & (grid.locate(states) <= np.floor(back.high)))


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sin", "cos"])
def test_a_library_function_may_be_a_last_bit_off(name):
    """Libraries differ, so the environment's may not give what NumPy's does."""
    point = np.array([0.7])
    value, (*_, low, high) = getattr(np, name)(point), getattr(lines, name)(point, point)
    assert low <= np.nextafter(value, -np.inf) and np.nextafter(value, np.inf) <= high


@pytest.mark.parametrize("count", [5, 40])
def test_the_boldest_bet_refutes_no_mean_that_makes_a_run_likelier_than_its_share_of_kappa(count):
    ones, zeros = (Tally(UNIT).plus(np.full(count, value)) for value in (1.0, 0.0))
    all_in = Bets(np.array([np.inf]), np.array([1.0]))
    for chance in (betting(ones, 0.1, all_in).lower, 1 - betting(zeros, 0.1, all_in).upper):
        assert 0.04 < chance**count <= 0.05
