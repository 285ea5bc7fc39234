"""One sound step of the closed loop on sets of states. Every verifier that proves something is built on it.

A piece is the image of a box under one sequence of discrete actions. Its first symbols are the box's own. Where two
actions are possible it becomes two pieces, each cut down to the part of the box that may take its action.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from saferl.bounds import affine
from saferl.bounds.affine import Affine
from saferl.bounds.graph import enclose, enclose_all, implied
from saferl.bounds.modes import SETTLED, Reading
from saferl.bounds.symbols import absorb_radius, narrow, range_where_non_negative
from saferl.core.arrays import Bools, Floats, Ints
from saferl.rollout.loop import Loop
from saferl.rollout.proof_problem import Problem
from saferl.verify.controller import Bounder, Controller
from saferl.verify.refusals import refuse_shield

#: Stands for "whichever actions are possible".
ANY_ACTION = np.iinfo(np.int64).min


@dataclass(frozen=True, eq=False)
class Pieces:
    #: Shape (state variables, pieces).
    state: Affine
    modes: Ints
    positions: Ints

    def __len__(self) -> int:
        return len(self.modes)

    def __getitem__(self, chosen: Ints | Bools | slice) -> "Pieces":
        return Pieces(self.state[:, chosen], self.modes[chosen], self.positions[chosen])

    @classmethod
    def concatenate(cls, parts: Sequence["Pieces"]) -> "Pieces":
        return cls(
            affine.concatenate([part.state for part in parts]),
            np.concatenate([part.modes for part in parts]),
            np.concatenate([part.positions for part in parts]),
        )


class Outcome(NamedTuple):
    """The pieces at one position. Between them they hold every trace of the pieces that they came from."""

    pieces: Pieces
    #: Some trace may violate the formula here, or the bounds have broken down.
    doubtful: Bools
    #: Some trace may go on, and may yet violate the formula within the horizon.
    running: Bools
    #: Some trace may still owe something, such as an F whose deadline has not come.
    unfinished: Bools


class Branches(NamedTuple):
    """For each new piece: the piece that it came from, its discrete action, and the range left of each symbol."""

    parents: Ints
    actions: Ints
    low: Floats
    high: Floats


class Stepper:
    def __init__(self, problem: Problem, loop: Loop, bounder: Bounder | None = None) -> None:
        refuse_shield(loop.shield is not None)
        self.problem = problem
        self.controller = Controller(problem, loop.policy, bounder)
        self.dimensions = len(problem.model.state_names)
        # Feedback shrinks errors and pushes only if their direction is remembered, which takes further symbols.
        plain = self.controller.discrete and problem.noise.push is None
        self.symbols = self.dimensions if plain else 4 * self.dimensions

    def begin(self, start: Affine) -> Outcome:
        """Position 0, for model states over `self.symbols` symbols."""
        problem, batch = self.problem, start.center.shape[1]
        outputs = enclose(problem.start, start.rows())
        size = len(problem.state_names)
        modes, nowhere = np.full(batch, problem.modes.initial), np.zeros(batch, bool)
        reading = Reading(modes, nowhere, nowhere)
        if problem.automaton.first_position == 0:
            reading = problem.modes.read(modes, outputs[size:])
        return self._outcome(outputs[:size], reading, np.zeros(batch, np.int64), affine.constant(0.0))

    def advance(self, pieces: Pieces, only: Ints | None = None) -> tuple[Outcome, Branches]:
        """One step. `only` limits each piece to the traces that take one discrete action, or is ANY_ACTION."""
        problem = self.problem
        with np.errstate(all="ignore"):
            observation = enclose(problem.observe, [*pieces.state.rows(), *_anywhere(problem.observe_noise)])
            if self.controller.discrete:
                branches = self._branch(observation, len(pieces), only)
                pieces = pieces[branches.parents]
                pieces = replace(pieces, state=narrow(pieces.state, branches.low, branches.high))
                action = [affine.constant(branches.actions)]
            else:
                whole = np.ones((self.symbols, len(pieces)))
                branches = Branches(np.arange(len(pieces)), np.full(len(pieces), ANY_ACTION), -whole, whole)
                action = self.controller.continuous(observation, self.symbols, len(pieces))
            positions = pieces.positions + 1
            inputs = [*pieces.state.rows(), *action, affine.constant(positions), *_anywhere(problem.step_noise)]
            return self._step(pieces.modes, inputs, positions), branches

    def _step(self, modes: Ints, inputs: Sequence[Affine], positions: Ints) -> Outcome:
        problem, size = self.problem, len(self.problem.state_names)
        values = enclose_all(problem.step, inputs)
        state, (end, *atoms) = problem.step.outputs[:size], problem.step.outputs[size:]
        reading = problem.modes.read(modes, [values[atom] for atom in atoms])
        cut_short = reading.unfinished & ~affine.is_false(values[end])
        if cut_short.any():
            # Reaching a goal often both ends the episode and meets the formula, and a piece straddles both at once.
            at_end = implied(problem.step, values, end, holds=True)
            cut_short &= problem.modes.read(modes, [at_end.get(atom, values[atom]) for atom in atoms]).unfinished
        reading = reading._replace(bad=reading.bad | cut_short)
        return self._outcome([values[row] for row in state], reading, positions, values[end])

    def _branch(self, observation: Sequence[Affine], batch: int, only: Ints | None) -> Branches:
        parts = []
        for action, possible, advantages in self.controller.choices(observation, self.symbols, batch):
            parents = np.flatnonzero(possible if only is None else possible & ((only == action) | (only == ANY_ACTION)))
            low, high = -np.ones((self.symbols, len(parents))), np.ones((self.symbols, len(parents)))
            for advantage in advantages:
                lowest, highest = range_where_non_negative(advantage[parents], self.symbols)
                low, high = np.maximum(low, lowest), np.minimum(high, highest)
            left = np.all(low <= high, axis=0)
            parts.append(Branches(parents[left], np.full(left.sum(), action), low[:, left], high[:, left]))
        return Branches(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))

    def _outcome(self, rows: Sequence[Affine], reading: Reading, positions: Ints, ended: Affine) -> Outcome:
        state = affine.stack(rows, self.symbols, len(positions))
        if self.symbols > self.dimensions:
            state = absorb_radius(state, self.dimensions)
        doubtful = reading.bad | ~state.finite.all(axis=0)
        running = (reading.modes != SETTLED) & ~affine.is_true(ended)
        unfinished = running & reading.unfinished
        if self.problem.horizon is not None:
            running &= positions < self.problem.horizon
        return Outcome(Pieces(state, reading.modes, positions), doubtful, running, unfinished)


def _anywhere(noise: Mapping[str, float]) -> list[Affine]:
    return [affine.interval(-size, size) for size in noise.values()]
