"""A shield over a simulator's running episodes, and what it makes of an agent's choices."""

from collections.abc import Sequence

import numpy as np

from saferl.core.arrays import Array, Batch, Bools, Floats, take_rows
from saferl.core.policy import Policy
from saferl.core.random import Draws
from saferl.core.shield import Shield
from saferl.envs.simulator import Frame
from saferl.envs.spaces import components


class Shielding:
    def __init__(self, shield: Shield, signals: Sequence[str], first: Frame) -> None:
        """`signals` names the rows of the frames."""
        self._shield = shield
        self._rows = [list(signals).index(name) for name in shield.signals]
        self._state = self._state_in(first)
        self._memory = shield.start(self._state)
        #: Where the agent's first choice at the latest step was forbidden.
        self.intervened: Bools = np.zeros(0, bool)

    def filter(self, policy: Policy, observations: Batch, proposed: Array, draws: Draws) -> Array:
        """Under `pre` a blocked agent chooses again, among the allowed actions. One that cannot is corrected."""
        shield = self._shield
        actions = shield.correct(self._memory, self._state, proposed)
        self.intervened = blocked = (actions != proposed).reshape(len(actions), -1).any(axis=1)
        if shield.mode == "pre" and policy.enumerable and blocked.any():
            allowed = shield.allowed(take_rows(self._memory, blocked), self._state[:, blocked])
            chances = policy.chances(take_rows(observations, blocked), allowed)
            actions[blocked] = Draws(draws.keys[blocked], draws.step).choice("shield", chances)
        return actions

    def allowed(self) -> Bools:
        return self._shield.allowed(self._memory, self._state)

    def advance(self, actions: Array, frame: Frame) -> None:
        self._state = self._state_in(frame)
        self._memory = self._shield.advance(self._memory, actions, self._state, frame.signals[self._rows])

    def keep(self, running: Bools) -> None:
        self._memory, self._state = take_rows(self._memory, running), self._state[:, running]

    def _state_in(self, frame: Frame) -> Array:
        return components(frame.observations).T if self._shield.reads_observations else np.asarray(frame.state)


def filtered_chances(
    shield: Shield, memory: Batch, state: Array, policy: Policy, observations: Batch, own: tuple[Floats, Bools]
) -> tuple[Floats, Bools]:
    """What `Shielding.filter` makes of an enumerable policy's `own` chances and possible actions."""
    chances, possible = own
    if shield.mode == "pre":
        allowed = shield.allowed(memory, state)
        moved, reached = chances * allowed, possible & allowed
        if len(blocked := np.flatnonzero((possible & ~allowed).any(axis=1))):
            second = take_rows(observations, blocked), allowed[blocked]
            moved[blocked] += (chances - moved)[blocked].sum(axis=1, keepdims=True) * policy.chances(*second)
            reached[blocked] |= policy.possible(*second)
        return moved, reached
    rows, moved, reached = np.arange(len(chances)), np.zeros_like(chances), np.zeros_like(possible)
    for action in range(chances.shape[1]):
        taken = shield.correct(memory, state, np.full(len(rows), action))
        moved[rows, taken] += chances[:, action]
        reached[rows, taken] |= possible[:, action]
    return moved, reached
