"""From a property's exact constraints to floating-point ones: looser for proofs, and tighter for counterexamples."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from saferl.bounds.input_splitting import Cases
from saferl.core.arrays import Floats
from saferl.core.errors import require
from saferl.verify.vnnlib.property import Case, Constraint, Property

_LARGEST = Fraction(float(np.finfo(np.float32).max))
_MAX_FACTOR = 2**53
_MAX_NUMBERS = 1 << 26


class Query(NamedTuple):
    """The cases whose input box is not empty."""

    exact: Sequence[Case]
    #: With boxes rounded outwards and limits rounded up.
    relaxed: Cases
    #: The boxes rounded inwards, of shape (low or high, cases, inputs).
    inner: Floats


def make_query(found: Property) -> Query:
    boxes = [(case, _box(case, found.inputs)) for case in found.cases]
    boxes = [(case, box) for case, box in boxes if box is not None]
    require(
        bool(boxes), "no input meets its bounds, so unsat would be vacuous. Is a lower bound above its upper bound?"
    )
    others = [[each for each in case if not _is_bound(each)] for case, _ in boxes]
    shape = len(boxes), max(1, *map(len, others)), found.inputs + found.outputs
    require(math.prod(shape) <= _MAX_NUMBERS, f"its cases hold over {_MAX_NUMBERS} factors. Split it into several.")
    # Rows that are left over say 0 <= 1.
    factors, limits = np.zeros(shape), np.ones(shape[:2])
    for index, constraints in enumerate(others):
        for row, constraint in enumerate(constraints):
            require(
                all(abs(factor) <= _MAX_FACTOR for _, factor in constraint.factors) and abs(constraint.limit) < 1e300,
                "a constraint has numbers that are too large, or factors with more than 15 digits. Round them.",
            )
            limits[index, row] = math.nextafter(float(constraint.limit), math.inf)
            for name, factor in constraint.factors:
                factors[index, row, int(name[2:]) + (found.inputs if name[0] == "Y" else 0)] = factor
    outer, inner = np.array([box for _, box in boxes]).transpose(1, 2, 0, 3)
    relaxed = Cases(outer[0], outer[1], factors[..., found.inputs :], factors[..., : found.inputs], limits)
    return Query([case for case, _ in boxes], relaxed, inner)


def _is_bound(constraint: Constraint) -> bool:
    return len(constraint.factors) == 1 and constraint.factors[0][0][0] == "X"


def _box(case: Case, inputs: int) -> Floats | None:
    """Shape (outer or inner, low or high, inputs), or None if it is empty."""
    # Both ends are kept as upper limits, of -x and of x. Of two equal ones, the strict one sorts first.
    ends: dict[tuple[int, int], tuple[Fraction, bool]] = {}
    for constraint in filter(_is_bound, case):
        ((name, factor),) = constraint.factors
        key, end = (int(factor > 0), int(name[2:])), (constraint.limit / abs(factor), not constraint.strict)
        ends[key] = min(ends.get(key, end), end)
    box = np.empty((2, 2, inputs))
    for index in range(inputs):
        for side, word in enumerate(("lower", "upper")):
            require(
                (side, index) in ends and abs(ends[side, index][0]) < _LARGEST,
                f"X_{index} has no {word} bound within the range of float32. Every input needs both bounds.",
            )
            box[:, side, index] = _round(*ends[side, index])
        (negated_low, closed_low), (high, closed_high) = ends[0, index], ends[1, index]
        if -negated_low > high or (-negated_low == high and not (closed_low and closed_high)):
            return None
    box[:, 0] *= -1
    return box


def _round(limit: Fraction, closed: bool) -> tuple[float, float]:
    """The least float32 number that is not below `limit`, and the greatest that meets it."""
    nearest = np.float32(float(limit))
    exact = Fraction(float(nearest))
    up, down = (float(np.nextafter(nearest, np.float32(end))) for end in (np.inf, -np.inf))
    return float(nearest) if exact >= limit else up, float(nearest) if exact < limit or (
        closed and exact == limit
    ) else down
