import math

import numpy as np
import pytest

from saferl.core import ops
from saferl.core.errors import SafeRLError
from saferl.core.expr import substitute, var
from saferl.core.program import Program

x, y = var("x"), var("y")
CASES = [
    (x + y * 2 - 1 / y, lambda x, y: x + y * 2 - 1 / y),
    (x**3 + y**-2, lambda x, y: x**3 + y**-2.0),
    (ops.sin(x) * ops.cos(y) + ops.tanh(x), lambda x, y: np.sin(x) * np.cos(y) + np.tanh(x)),
    (ops.sqrt(abs(x)) + ops.log(ops.exp(y)), lambda x, y: np.sqrt(abs(x)) + y),
    (ops.clip(x, -0.5, abs(y)), lambda x, y: np.clip(x, -0.5, abs(y))),
    (ops.where((x < y) & ~(x >= 1) | (y == 0), -x, 3), lambda x, y: np.where((x < y) & (x < 1), -x, 3)),
    (x % 0.7, lambda x, y: x % 0.7),
    (ops.float32(x) - x, lambda x, y: x.astype(np.float32) - x),
    (np.float64(2) * x + (x != y), lambda x, y: 2 * x + 1),
]


@pytest.mark.parametrize(("expression", "reference"), CASES, ids=range(len(CASES)))
def test_a_program_agrees_with_numpy(expression, reference):
    inputs = np.random.default_rng(0).normal(size=(2, 300))
    np.testing.assert_allclose(Program("xy", [expression])(inputs)[0], reference(*inputs), rtol=1e-12, atol=1e-14)


def test_nan_passes_through_min_and_max():
    outputs = [ops.minimum(x, y), ops.minimum(y, x), ops.maximum(x, y), ops.maximum(y, x)]
    assert np.isnan(Program("xy", outputs)(np.array([[np.nan], [1.0]]))).all()


def test_equal_subexpressions_are_computed_once():
    assert len(Program("x", [ops.sin(x) + ops.sin(x)]).instructions) == 3


def test_a_long_sum_needs_no_recursion():
    (total,) = substitute([sum([x] * 20_000, y)], {"y": 1.0})
    assert Program("x", [total])(np.array([[2.0]])).item() == 40_001


@pytest.mark.parametrize("misuse", [lambda: max(x, 0), lambda: math.sin(x), lambda: x**0.5])
def test_python_control_flow_on_symbols_names_the_alternative(misuse):
    with pytest.raises(SafeRLError, match=r"saferl\.ops"):
        misuse()
