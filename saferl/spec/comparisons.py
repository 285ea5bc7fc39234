"""Which truths the atoms of a formula can have together, as far as they compare the same quantity."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from saferl.core.expr import Op
from saferl.spec.builder import COMPARISONS, structure
from saferl.spec.graph import Atom


class _Test(NamedTuple):
    """`quantity op constant` or, if mirrored, `constant op quantity`."""

    bit: int
    op: Op
    constant: float
    mirrored: bool


class Comparisons:
    """Knows that `x < 1` and `x > 2` exclude each other, as do `x < y` and `x >= y`. Any other atom is free."""

    def __init__(self, atoms: Sequence[Atom]) -> None:
        groups: dict[Hashable, list[_Test]] = defaultdict(list)
        for bit, atom in enumerate(atoms):
            if (op := atom.condition.op) not in COMPARISONS:
                continue
            left, right = atom.condition.args
            if Op.CONST in (left.op, right.op):
                mirrored = left.op is Op.CONST
                quantity, constant = (right, left) if mirrored else (left, right)
                groups[structure(quantity)].append(_Test(bit, op, constant.value, mirrored))
            else:
                # The quantity is the difference, in the order in which the two sides first came.
                sides = structure(left), structure(right)
                mirrored = sides[::-1] in groups
                groups[sides[::-1] if mirrored else sides].append(_Test(bit, op, 0.0, mirrored))
        self._groups = [(sum(1 << test.bit for test in tests), _valuations(tests)) for tests in groups.values()]

    def allow(self, true: int, false: int) -> bool:
        """Whether the atoms whose bits are set in `true` can hold while those in `false` do not."""
        return all(
            any(not (true & mask & ~valuation or false & valuation) for valuation in valuations)
            for mask, valuations in self._groups
        )


def _valuations(tests: Sequence[_Test]) -> list[int]:
    """At each constant, between each two, and beyond them. Only their order matters, so ranks stand in for them."""
    ranks = 2 * np.unique([test.constant for test in tests], return_inverse=True)[1] + 1
    places = np.arange(ranks.max() + 2)
    truths = np.zeros((len(places), tests[-1].bit + 1), bool)
    for test, rank in zip(tests, ranks, strict=True):
        truths[:, test.bit] = COMPARISONS[test.op](*((rank, places) if test.mirrored else (places, rank)))
    return [int.from_bytes(row.tobytes(), "little") for row in np.packbits(truths, axis=1, bitorder="little")]
