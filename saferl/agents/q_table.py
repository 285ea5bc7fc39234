"""A table of action values as a policy, and as a file."""

import math
from pathlib import Path

import numpy as np
from gymnasium import spaces

from saferl.agents.task import Space, Task
from saferl.core.array_file import reading_arrays, save_arrays
from saferl.core.arrays import Array, Batch, Bools, Floats, Ints
from saferl.core.errors import SafeRLError, require
from saferl.core.policy import Policy, greedy_chances
from saferl.core.random import Draws
from saferl.envs.spaces import components

FORMAT = 1
SUFFIX = ".npz"


class TablePolicy(Policy):
    """An observation's code is made of its first `seen` components."""

    name = "q_learning"
    enumerable = True

    def __init__(self, task: Task, seen: int | None) -> None:
        actions = task.action_space
        if not isinstance(actions, spaces.Discrete) or actions.start:
            raise SafeRLError(f"A Q-table needs Discrete actions from 0, but {task.name} has {actions}. Use agent=ppo.")
        self.actions = int(actions.n)
        #: Shape (2, seen): the lowest value of each component, and how many it takes.
        self.ranges: Ints = np.array(_ranges(task.observation_space, task.name)[:seen], np.int64).T
        require(math.prod(self.ranges[1].tolist()) < 2**63, f"{task.name} has too many observations for a Q-table.")
        self._places = np.cumprod([1, *self.ranges[1, :-1]])

    def codes(self, observations: Batch) -> Ints:
        return np.asarray((components(observations)[:, : len(self._places)] - self.ranges[0]) @ self._places)

    def act(self, observations: Batch, memory: "Batch | None", draws: Draws) -> "tuple[Array, None]":
        everything = np.ones((len(draws.keys), self.actions), bool)
        return draws.choice("policy", self.chances(observations, everything)), None


class QTable(TablePolicy):
    """Greedy, with ties to the first action. In an observation that training never met, all actions are tied."""

    thread_safe = True

    def __init__(self, task: Task, seen: int, known: Ints, values: Floats, epsilon: float = 0.0) -> None:
        """`known` holds the sorted codes of the rows of `values`. With chance `epsilon` the action is random."""
        super().__init__(task, seen)
        self._known, self._values, self._epsilon = known, values, epsilon
        self.deterministic = not epsilon

    def chances(self, observations: Batch, allowed: Bools) -> Floats:
        codes = self.codes(observations)
        rows = np.searchsorted(self._known, codes).clip(max=len(self._known) - 1)
        return greedy_chances(self._values[rows] * (self._known[rows] == codes)[:, None], allowed, self._epsilon)

    def save(self, path: Path, epsilon: float) -> None:
        """`epsilon` is for loading it with `deterministic=False`."""
        table = {"ranges": self.ranges, "known": self._known, "values": self._values}
        save_arrays(path, FORMAT, {**table, "epsilon": epsilon})


def load_q_table(task: Task, path: Path, deterministic: bool) -> QTable:
    with reading_arrays(path, "a Q-table", FORMAT) as saved:
        ranges, known, values = saved["ranges"], saved["known"], saved["values"]
        table = QTable(task, ranges.shape[1], known, values, 0.0 if deterministic else float(saved["epsilon"]))
    require(
        np.array_equal(table.ranges, ranges) and values.shape == (len(known), table.actions),
        f"{path.name} was trained on other observations or actions than {task.name} has. "
        "Choose the environment that it was trained on.",
    )
    return table


def _ranges(space: Space, environment: str) -> list[tuple[int, int]]:
    match space:
        case spaces.Discrete():
            return [(int(space.start), int(space.n))]
        case spaces.MultiDiscrete():
            return list(zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True))
        case spaces.MultiBinary():
            return [(0, 2)] * math.prod(space.shape)
        case spaces.Tuple() | spaces.Dict():
            parts = space.values() if isinstance(space, spaces.Dict) else space
            return [one for part in parts for one in _ranges(part, environment)]
    raise SafeRLError(f"A Q-table needs discrete observations, but {environment} has {space}. Use agent=dqn or ppo.")
