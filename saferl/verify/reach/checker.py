"""Checks a certificate. It searches for nothing, adds no cell, and takes the problem from its caller, not the file."""

import time
from collections.abc import Iterator
from concurrent.futures import Executor

import numpy as np

from saferl.core.box import Box
from saferl.core.progress import progress
from saferl.rollout.lattice import Lattice, divide
from saferl.verify.pieces import Pieces, Stepper
from saferl.verify.reach.certificate import Certificate
from saferl.verify.reach.invariant import Invariant, advance, states_in_order

_BATCH = 8192
_MAX_PIECES = 1 << 21


class NotShownError(Exception):
    """The certificate does not prove the claim. That does not make the claim false."""


def check(certificate: Certificate, stepper: Stepper, start: Box, threads: Executor, deadline: float) -> bool:
    """Returns only if no trace from `start` violates the formula within the stepper's horizon.

    The answer is whether some trace may still owe something there.
    """
    invariant, unfinished = _rebuild(certificate, stepper), False
    first = stepper.begin(divide(start, certificate.parts, stepper.symbols))
    _insist(not first.doubtful.any(), "a start state may violate the formula")
    with progress("checking the certificate", len(invariant.cells)) as report:
        for pieces in _obligations(invariant, first.pieces[first.running]):
            count = len(pieces)
            for _ in range(certificate.patience):
                if not len(pieces):
                    break
                _insist(time.monotonic() < deadline, "the time ran out; raise verifier.timeout")
                _insist(len(pieces) < _MAX_PIECES, "the loop branches without returning to its cells")
                step = advance(stepper, pieces, threads)
                _insist(not step.doubtful.any(), "from its cells the loop may violate the formula")
                unfinished |= bool(np.any(step.unfinished & ~step.running))
                ranges, inside = invariant.locate(step.pieces)
                pieces = step.pieces[step.running & ~(inside & invariant.cells.covers(*ranges))]
            _insist(not len(pieces), f"the loop may stay outside its cells for {certificate.patience} steps")
            report(count)
    return unfinished


def _obligations(invariant: Invariant, starts: Pieces) -> Iterator[Pieces]:
    yield starts
    for first in range(0, len(invariant.cells), _BATCH):
        yield invariant.pieces(np.arange(first, min(first + _BATCH, len(invariant.cells))))


def _rebuild(certificate: Certificate, stepper: Stepper) -> Invariant:
    size, problem = stepper.dimensions, stepper.problem
    indices, earliest, members, parts = (
        certificate.indices,
        certificate.earliest,
        certificate.members,
        certificate.parts,
    )
    states = states_in_order(problem.automaton)
    _insist(
        certificate.matrix.shape == (size, size) and bool(np.isfinite(certificate.matrix).all())
        and parts.shape == (size,) and parts.min() >= 1 and np.prod(parts, dtype=np.float64) < _MAX_PIECES
        and earliest.ndim == 1 and indices.shape == (size, len(earliest)) and certificate.modes.shape == earliest.shape
        and members.shape[1:] == (2,) and bool(np.all((members[:, 1] >= 0) & (members[:, 1] < len(states)))),
        "it does not fit this model and formula",
    )  # fmt: skip
    invariant = Invariant(stepper, Lattice(certificate.matrix))
    limit = invariant.cells.limit
    _insist(bool(np.all((-limit < indices) & (indices < limit))), "a cell lies outside the grid")
    _insist(bool(np.all((earliest >= 0) & (earliest < (problem.horizon or 1)))), "it was made for another horizon")
    tags = np.empty(len(earliest), np.int64)
    pairs, groups = np.unique(np.stack([certificate.modes, earliest]), axis=1, return_inverse=True)
    for group, (mode, position) in enumerate(pairs.T.tolist()):
        held = frozenset(states[number] for number in members[members[:, 0] == mode, 1])
        tags[group] = invariant.tag(problem.modes.mode_of(held), position)
    invariant.cells.add(indices, indices, tags[groups.ravel()], earliest)
    return invariant


def _insist(condition: bool | np.bool_, reason: str) -> None:
    if not condition:
        raise NotShownError(reason)
