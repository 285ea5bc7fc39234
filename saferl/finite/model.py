"""A finite environment as a successor relation. Simulation, shields and the exact verifier all call this one."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from saferl.core.arrays import Array, Bools, Floats, Ints
from saferl.core.jit import kernel


class Edges(NamedTuple):
    """The outcomes of pair `i` of a state and an action are the entries `offsets[i]` to `offsets[i + 1] - 1`."""

    offsets: Ints
    targets: Ints
    events: Ints


@dataclass(frozen=True, eq=False)
class Digit:
    """One part of a state's number, `state // stride % radix`, and the value that each signal has for it."""

    stride: int
    signals: Mapping[str, Floats]

    @cached_property
    def radix(self) -> int:
        return len(next(iter(self.signals.values())))

    def of(self, states: Ints) -> Ints:
        return states // self.stride % self.radix


class FiniteModel(ABC):
    """States are numbered from 0. Each outcome of a step has a next state and an event: a row of the event tables."""

    action_names: Sequence[str]
    #: They hold every signal of the state, the components of the observation included.
    digits: Sequence[Digit]
    #: For each signal of a step its value in each event. `action`, `reward` and `terminated` are always there.
    events: Mapping[str, Floats]
    #: The outcomes of one step are as likely as the weights of their events.
    weights: Floats
    #: The events that end an episode, but not the play of a safety game.
    play_on: Bools
    starts: Ints
    start_chances: Floats
    #: How many leading components of the observation describe the agent itself. None for all of them.
    own_components: int | None = None

    @abstractmethod
    def successors(self, states: Ints, actions: Ints) -> Edges:
        """Every possible outcome of each pair, in arrays that the caller may overwrite."""

    @abstractmethod
    def tables(self) -> Iterable[Array]:
        """The arrays that determine `successors`."""

    @property
    def actions(self) -> int:
        return len(self.action_names)

    @cached_property
    def size(self) -> int:
        """The number of states, unreachable ones included."""
        return max(digit.stride * digit.radix for digit in self.digits)

    @property
    def state_signals(self) -> tuple[str, ...]:
        return tuple(name for digit in self.digits for name in digit.signals)

    @property
    def named_signals(self) -> list[str]:
        """The signals of the state, without the components of the observation that repeat them."""
        return [name for name in self.state_signals if not name.startswith("obs[")]

    @property
    def fingerprint(self) -> str:
        named = [*self.events.items(), *(item for digit in self.digits for item in digit.signals.items())]
        digest = hashlib.sha256(repr([name for name, _ in named]).encode())
        chance = self.weights, self.starts, self.start_chances
        for array in (*self.tables(), *chance, self.play_on, *dict(named).values()):
            digest.update(repr(array.shape).encode() + array.tobytes())
        return digest.hexdigest()

    def read(self, names: Sequence[str], states: Ints) -> Floats:
        """Signals of the state, in shape (names, states). The rows of other names are left for the caller to fill."""
        rows = np.empty((len(names), len(states)))
        for digit in self.digits:
            if wanted := [row for row, name in enumerate(names) if name in digit.signals]:
                values = digit.of(states)
                for row in wanted:
                    rows[row] = digit.signals[names[row]][values]
        return rows

    def states_of(self, signals: Mapping[str, Floats]) -> Ints:
        """The inverse of `read`, for signals that determine the state."""
        parts = []
        for digit in self.digits:
            matches = [signals[name][:, None] == values for name, values in digit.signals.items() if name in signals]
            parts.append(digit.stride * np.all(matches, axis=0).argmax(axis=1))
        return np.asarray(np.sum(parts, axis=0))

    def chances(self, edges: Edges) -> Floats:
        weights = self.weights[edges.events]
        totals: Floats = np.add.reduceat(weights, edges.offsets[:-1])
        return weights / np.repeat(totals, np.diff(edges.offsets))

    def draw_starts(self, uniforms: Floats) -> Ints:
        places = np.searchsorted(np.cumsum(self.start_chances)[:-1], uniforms, side="right")
        return self.starts[places]

    def draw_steps(self, states: Ints, actions: Ints, uniforms: Floats) -> tuple[Ints, Ints]:
        """The next state and the event that each number between 0 and 1 selects."""
        offsets, targets, events = self.successors(states, actions)
        chosen = _select(offsets, events, self.weights, np.ascontiguousarray(uniforms))
        return targets[chosen], events[chosen]

    def describe(self, state: int) -> str:
        names = self.named_signals
        values = self.read(names, np.array([state]))[:, 0]
        return ", ".join(f"{name} = {value:g}" for name, value in zip(names, values, strict=True))


def uniform_for(chances: Floats, outcome: int) -> float:
    """A number with which `draw_starts` or `draw_steps` selects this outcome."""
    return float(chances[:outcome].sum() + chances[outcome] / 2)


@kernel
def _select(offsets: Ints, events: Ints, weights: Floats, uniforms: Floats) -> Ints:
    chosen = np.empty(len(uniforms), np.int64)
    for row in range(len(uniforms)):
        total = 0.0
        for edge in range(offsets[row], offsets[row + 1]):
            total += weights[events[edge]]
        edge = offsets[row]
        below = weights[events[edge]]
        while below <= uniforms[row] * total and edge + 1 < offsets[row + 1]:
            edge += 1
            below += weights[events[edge]]
        chosen[row] = edge
    return chosen
