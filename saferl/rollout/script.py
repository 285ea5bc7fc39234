"""An adversary's hold on an episode: it chooses the numbers that the episode would otherwise draw from its key.

Disturbances and a grey box's variables are functions of standard normal numbers, and the adversary chooses those.
Randomness that an environment keeps to itself is driven by a seed for each position.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from saferl.core.arrays import Array, Batch, Floats, Ints, Keys
from saferl.core.counterexample import Counterexample
from saferl.core.errors import SafeRLError, require
from saferl.core.random import Draws
from saferl.envs.environment import Environment
from saferl.envs.simulation_env import START, STEP, SimulationEnvironment
from saferl.envs.spaces import components
from saferl.rollout.noise import Noise

#: From observations, with the position as a last column, to the standard normal numbers of the next step.
Reaction = Callable[[Floats], Floats]
Steps = TypeVar("Steps", int, Ints)
_EDGE = 2.0**-53


@dataclass(frozen=True, eq=False)
class _Columns:
    """Which numbers of a row stand for which columns of each purpose. A column of size zero needs none."""

    active: Mapping[str, Array]

    @property
    def size(self) -> int:
        return sum(int(mask.sum()) for mask in self.active.values())

    def spread(self, rows: Floats) -> dict[str, Floats]:
        chosen, first = {}, 0
        for purpose, mask in self.active.items():
            chosen[purpose] = np.zeros((len(rows), len(mask)))
            chosen[purpose][:, mask] = rows[:, first : (first := first + mask.sum())]
        return chosen


class Layout:
    """A script's row of normal numbers: those of the start, then those of each step."""

    def __init__(self, env: Environment, noise: Noise) -> None:
        start, step = noise.drawn()
        if isinstance(env, SimulationEnvironment) and (description := env.description).grey:
            start[START], step[STEP] = np.ones(description.start_size, bool), np.ones(description.step_size, bool)
        self.start, self.step = _Columns(start), _Columns(step)
        self.start_size, self.step_size = self.start.size, self.step.size

    def size(self, steps: Steps) -> Steps:
        return self.start_size + steps * self.step_size

    def by_step(self, normals: Floats) -> Floats:
        """A view of shape (episodes, steps, step_size). Needs a `step_size` above zero."""
        return normals[:, self.start_size :].reshape(len(normals), -1, self.step_size)


@dataclass(frozen=True, eq=False)
class Scripts:
    """One row an episode. Independent standard normal numbers and uniform seeds give an ordinary episode."""

    normals: Floats
    #: One for each position. The first is also the episode's key, which drives the reset and the agent's sampling.
    seeds: Keys

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, rows: Array | slice | list[int]) -> "Scripts":
        return Scripts(self.normals[rows], self.seeds[rows])

    def __setitem__(self, rows: Array, other: "Scripts") -> None:
        self.normals[rows], self.seeds[rows] = other.normals, other.seeds

    @property
    def horizon(self) -> int:
        return int(self.seeds.shape[1]) - 1

    @staticmethod
    def concatenate(parts: Sequence["Scripts"]) -> "Scripts":
        return Scripts(np.concatenate([part.normals for part in parts]), np.concatenate([part.seeds for part in parts]))


def script_of(failure: Counterexample, layout: Layout) -> Scripts:
    if failure.script is None:
        raise SafeRLError(
            "That counterexample is not from stress testing. Replay it with saferl.rollout.replay.replay."
        )
    normals, seeds = failure.script
    require(
        len(seeds) > 0 and len(normals) == layout.size(len(seeds) - 1) and bool(np.isfinite(normals).all()),
        "The failure's script does not fit this run. Use the env and disturbance settings of the run that found it.",
    )
    return Scripts(normals[None], seeds[None])


@dataclass(frozen=True)
class _Chosen(Draws):
    chosen: Mapping[str, Floats] = field(default_factory=dict)

    def uniform(self, purpose: str, columns: int = 1) -> Floats:
        from scipy.special import ndtr

        if purpose not in self.chosen:
            return super().uniform(purpose, columns)
        return np.asarray(np.clip(ndtr(self.normal(purpose, columns)), _EDGE, 1 - _EDGE))

    def normal(self, purpose: str, columns: int = 1) -> Floats:
        return self.chosen[purpose][:, :columns] if purpose in self.chosen else super().normal(purpose, columns)


class Player:
    """Plays scripts. With `react` it chooses each step's numbers on seeing the state, and writes them into them."""

    def __init__(self, layout: Layout, scripts: Scripts, react: Reaction | None = None) -> None:
        self._layout, self._scripts, self._react = layout, scripts, react
        #: What `react` saw, of shape (episodes, horizon, inputs).
        self.seen: Floats | None = None

    def draws(self, lanes: Ints, position: int, observations: "Batch | None") -> tuple[Draws, Draws]:
        """For the reset or step that leads to `position`: the draws of the loop, and those of the environment."""
        layout, scripts = self._layout, self._scripts
        if observations is None:
            chosen = layout.start.spread(scripts.normals[:, : layout.start_size])
        else:
            span = slice(layout.size(position - 1), layout.size(position))
            if self._react:
                inputs = np.column_stack([components(observations), np.full(len(lanes), position - 1.0)])
                if self.seen is None:
                    self.seen = np.zeros((len(scripts), scripts.horizon, inputs.shape[1]))
                self.seen[lanes, position - 1] = inputs
                scripts.normals[lanes, span] = self._react(inputs)
            chosen = layout.step.spread(scripts.normals[lanes, span])
        own = _Chosen(scripts.seeds[lanes, 0], max(position - 1, 0), chosen)
        return own, _Chosen(scripts.seeds[lanes, position], position, chosen)
