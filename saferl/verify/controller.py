"""The actions that an agent may take on a set of observations."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from saferl.bounds import affine
from saferl.bounds.affine import Affine
from saferl.bounds.graph import enclose, enclose_all, implied
from saferl.bounds.linearization import Linearizer
from saferl.bounds.rounding import FLOAT32, TIE32
from saferl.core import ops
from saferl.core.arrays import Bools, Floats
from saferl.core.errors import require
from saferl.core.expr import Op, var
from saferl.core.network import Layer
from saferl.core.policy import Policy
from saferl.core.program import Program
from saferl.rollout.loop import Loop
from saferl.rollout.proof_problem import Problem
from saferl.verify.refusals import check_policy


class NetworkBounds(Protocol):
    def enclose(self, inputs: Affine, rows: Floats) -> Affine:
        """`rows @ outputs`, of shape (rows, batch), over the symbols of `inputs`."""


Bounder = Callable[[Sequence[Layer]], NetworkBounds]


class Choice(NamedTuple):
    """One discrete action, across a batch."""

    action: int
    possible: Bools
    #: The action is taken only where none of these is negative. Ties count for both sides.
    advantages: Sequence[Affine]


class Controller:
    def __init__(self, problem: Problem | Loop, policy: Policy, bounder: Bounder | None = None) -> None:
        check_policy(policy)
        self.space = problem.env.action_space
        self.discrete = isinstance(self.space, gym.spaces.Discrete)
        #: The actions, if they are discrete.
        self.actions = range(0)
        if isinstance(self.space, gym.spaces.Discrete):
            self.actions = range(int(self.space.start), int(self.space.start + self.space.n))
        #: True if every action must be covered, whatever the observation.
        self.free = not policy.deterministic or (self.discrete and problem.noise.action is not None)
        require(
            self.free or self.discrete or self.space.dtype in (np.float32, np.float64),
            f"Proofs do not cover the rounding of actions to {self.space.dtype}. Use Discrete actions or a float Box.",
        )
        self.network = None if self.free else policy.network
        self.program = None if self.free or self.network is not None else policy.program
        self.linearizer = None if self.network is None else Linearizer(self.network.layers)
        self.bounds = self.linearizer if self.network is None or bounder is None else bounder(self.network.layers)
        names = problem.env.action_names
        #: The engine's cast of a continuous action to the type of its space.
        self.cast = Program(names, [ops.float32(var(name)) for name in names])
        self._head = policy.network.head if policy.network else None

    @property
    def assumptions(self) -> list[str]:
        return ["The agent's actions lie in the action space; every one of them is covered."] if self.free else []

    def choices(self, observation: Sequence[Affine], symbols: int, batch: int) -> list[Choice]:
        if self.program is not None:
            values, (output,) = enclose_all(self.program, observation), self.program.outputs
            action = values[output]
            # An action outside the space is an error in the real loop, so it must not simply vanish here.
            invalid = ~((action.low >= self.actions[0]) & (action.high <= self.actions[-1]))
            invalid |= np.ceil(action.low) > action.high
            return [
                Choice(
                    value,
                    np.broadcast_to(invalid | (action.low <= value) & (value <= action.high), batch),
                    _needed_for(self.program, values, output, value),
                )
                for value in self.actions
            ]
        pairs = list(combinations(range(len(self.actions)), 2))
        if self.bounds is None or not pairs:
            return [Choice(value, np.ones(batch, bool), ()) for value in self.actions]
        identity = np.eye(len(self.actions))
        rows = np.array([identity[first] - identity[second] for first, second in pairs])
        exact = self.bounds.enclose(self.network_input(observation, symbols, batch), rows)
        gaps = affine.add(exact, affine.interval(-TIE32, TIE32)).rows()
        choices = []
        for index, value in enumerate(self.actions):
            advantages = [
                gap if index == pair[0] else affine.negate(gap)
                for pair, gap in zip(pairs, gaps, strict=True)
                if index in pair
            ]
            choices.append(Choice(value, ~np.any([gap.high < 0 for gap in advantages], axis=0), advantages))
        return choices

    def continuous(self, observation: Sequence[Affine], symbols: int, batch: int) -> list[Affine]:
        if self.network is not None and self.bounds is not None:
            inputs = self.network_input(observation, symbols, batch)
            values = self.bounds.enclose(inputs, np.eye(self.network.output_size)).rows()
            for program in self.head_programs:
                values = enclose(program, values)
            return values
        if self.program is not None:
            return enclose(self.cast, enclose(self.program, observation))
        return list(map(affine.interval, *self.limits))

    @property
    def head_programs(self) -> list[Program]:
        """One after the other, from the network's outputs to the action that is applied."""
        if self.network is None or self._head is None:
            raise TypeError("The agent has no network with continuous actions.")
        # The outputs are float32 numbers already, so only a limit that they are clipped to can need rounding.
        limits = np.array([*self._head.low, *self._head.high, self._head.limit])
        exact = self.space.dtype == np.float64 or np.array_equal(limits, limits.astype(np.float32))
        return [self.network.head_program, *[self.cast] * (not exact)]

    @property
    def limits(self) -> tuple[list[float], list[float]]:
        """Of each component of a continuous action."""
        if not isinstance(self.space, gym.spaces.Box):
            raise TypeError("Discrete actions have no limits.")
        low, high = self.space.low.ravel().astype(np.float64), self.space.high.ravel().astype(np.float64)
        if (head := self._head) is not None:
            # A squashed action is scaled in float32, which can carry it just past an end.
            slack = FLOAT32 * (np.abs(head.low) + np.abs(head.high)) if head.squash else 0.0
            low = np.minimum(low, (head.low - slack).astype(self.space.dtype))
            high = np.maximum(high, (head.high + slack).astype(self.space.dtype))
        return low.tolist(), high.tolist()

    def network_input(self, observation: Sequence[Affine], symbols: int, batch: int) -> Affine:
        if self.network is None:
            raise TypeError("The agent has no network.")
        return affine.stack(enclose(self.network.input_program, observation), symbols, batch)


def _needed_for(program: Program, values: Sequence[Affine], output: int, action: int) -> list[Affine]:
    """What cannot be negative where a condition, or a choice between two constants by one, gives `action`."""
    op, args, _ = program.instructions[output]
    condition, holds = output, action != 0
    if op is Op.WHERE and all(program.instructions[arg].op is Op.CONST for arg in args[1:]):
        if_true, if_false = (program.instructions[arg].value == action for arg in args[1:])
        if if_true == if_false:
            return []
        condition, holds = args[0], if_true
    gaps = []
    for position, truth in implied(program, values, condition, holds).items():
        op, args, _ = program.instructions[position]
        if op in (Op.LT, Op.LE) and (gap := affine.subtract(values[args[1]], values[args[0]])).generators is not None:
            # Where the comparison may go either way, the sign is zero and nothing is cut.
            gaps.append(affine.multiply(affine.constant(truth.low + truth.high - 1), gap))
    return gaps
