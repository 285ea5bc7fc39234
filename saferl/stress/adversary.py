"""Adversaries that choose disturbances on seeing the state, and their files. A file holds arrays, and no code."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from saferl.core.array_file import reading_arrays, save_arrays
from saferl.core.arrays import Array, Floats, Ints
from saferl.core.errors import require
from saferl.core.network import Activation, Layer, Network
from saferl.envs.environment import Environment
from saferl.envs.simulation_env import SimulationEnvironment
from saferl.rollout.script import Layout
from saferl.stress.settings import Each, GlobalSettings

FORMAT = 1


@dataclass(frozen=True, eq=False)
class TableAdversary:
    """The best action in each cell of a grid over the observation."""

    inputs: tuple[str, ...]
    low: Floats
    high: Floats
    #: Shape (*cells of each input, actions).
    values: Floats
    #: Shape (actions, variables), in standard deviations. The smallest come first, and so win ties.
    actions: Floats

    def __call__(self, seen: Floats) -> Floats:
        return np.asarray(self.actions[self.rows[self.cells(seen)].argmax(axis=1)])

    @property
    def rows(self) -> Floats:
        """A view of `values`, with one row a cell."""
        return self.values.reshape(-1, len(self.actions))

    def cells(self, seen: Floats) -> Ints:
        """The table has no axis for the position, which is the last input."""
        divisions = np.array(self.values.shape[:-1])
        places = np.clip((seen[..., :-1] - self.low) / (self.high - self.low) * divisions, 0, divisions - 1)
        return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(places.astype(np.int64), -1, 0)), tuple(divisions)))

    def arrays(self) -> Mapping[str, Array]:
        return {"low": self.low, "high": self.high, "values": self.values, "actions": self.actions}


@dataclass(frozen=True, eq=False)
class NetworkAdversary:
    """An actor and its critics. They take inputs and actions that are scaled from their ranges to [-1, 1]."""

    inputs: tuple[str, ...]
    low: Floats
    high: Floats
    #: Shape (2, variables): the lowest and the highest action, in standard deviations.
    limits: Floats
    actor: tuple[Layer, ...]
    critics: tuple[tuple[Layer, ...], ...]
    #: The reward that one unit of a critic's output stands for.
    unit: float

    def __call__(self, seen: Floats) -> Floats:
        return unscaled(self._actor.outputs(scaled(seen, self.low, self.high)), *self.limits)

    def values(self, seen: Floats) -> Floats:
        """Shape (rows, critics): each critic's value of the actor's own action."""
        inputs = scaled(seen, self.low, self.high)
        both = np.hstack([inputs, self._actor.outputs(inputs)])
        return self.unit * np.hstack([Network(critic).outputs(both) for critic in self.critics]).astype(np.float64)

    @cached_property
    def _actor(self) -> Network:
        return Network(self.actor)

    def arrays(self) -> Mapping[str, Array]:
        named: dict[str, Array] = {
            "low": self.low,
            "high": self.high,
            "limits": self.limits,
            "unit": np.array(self.unit),
        }
        networks = (self.actor, *self.critics)
        named["activations"] = np.array([[layer.activation for layer in layers] for layers in networks])
        for index, layers in enumerate(networks):
            for depth, layer in enumerate(layers):
                named |= {f"weight{index}_{depth}": layer.weight, f"bias{index}_{depth}": layer.bias}
        return named


Adversary = TableAdversary | NetworkAdversary


def scaled(values: Array, low: Floats, high: Floats) -> Floats:
    return np.asarray((values - (low + high) / 2) * (2 / (high - low)))


def unscaled(values: Array, low: Floats, high: Floats) -> Floats:
    return np.asarray((low + high) / 2 + values * ((high - low) / 2))


def input_names(env: Environment) -> tuple[str, ...]:
    own = env.description.observed if isinstance(env, SimulationEnvironment) else ()
    return (*(own or env.observation_names), "step")


def one_each(given: Each, count: int, key: str) -> Array:
    require(np.shape(given) in ((), (count,)), f"stress.{key} needs one number, or a list of {count}.")
    return np.array(np.broadcast_to(given, count))


def action_limits(layout: Layout, settings: GlobalSettings) -> Floats:
    lowest, highest, count = settings.act_mins, settings.act_maxs, layout.step_size
    limits = np.array([one_each(lowest, count, "act_mins"), one_each(highest, count, "act_maxs")], np.float64)
    require(bool(np.all(limits[0] < limits[1])), "stress.act_mins must be below stress.act_maxs.")
    return limits


def seen_range(seen: Floats) -> tuple[Floats, Floats]:
    """For rows of inputs. One that never changes gets a range of 2 around it."""
    low, high = seen.min(axis=0), seen.max(axis=0)
    return low - (low == high), high + (low == high)


def save_adversary(adversary: Adversary, path: Path) -> None:
    save_arrays(path, FORMAT, {"inputs": adversary.inputs, **adversary.arrays()})


def load_adversary(path: Path | str) -> Adversary:
    with reading_arrays(path, "an adversary", FORMAT) as file:
        shared = tuple(file["inputs"].tolist()), file["low"], file["high"]
        if "values" in file:
            return TableAdversary(*shared, file["values"], file["actions"])
        actor, *critics = (
            tuple(
                Layer(file[f"weight{index}_{depth}"], file[f"bias{index}_{depth}"], Activation(code))
                for depth, code in enumerate(codes)
            )
            for index, codes in enumerate(file["activations"].tolist())
        )
        return NetworkAdversary(*shared, file["limits"], actor, tuple(critics), float(file["unit"]))
