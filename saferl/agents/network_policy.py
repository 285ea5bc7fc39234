"""The policy of every multilayer perceptron, and the ways in which one samples."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
from gymnasium import spaces

from saferl.agents.task import Adapter, Task, first_action
from saferl.bounds.rounding import TIE32
from saferl.core.arrays import Array, Batch, Bools, Floats
from saferl.core.network import Network
from saferl.core.policy import Policy, greedy_chances
from saferl.core.random import Draws

#: From a network's flat inputs to random actions.
Sampler: TypeAlias = Callable[[Array, Draws], Array]


class NetworkPolicy(Policy):
    """`encode` turns observations into the network's flat inputs. For a Box it must do nothing but flatten."""

    thread_safe = True

    def __init__(
        self,
        name: str,
        network: Network,
        task: Task,
        encode: Adapter,
        *,
        offset: "Array | int" = 0,
        sampler: Sampler | None = None,
    ) -> None:
        self.name = name
        self.deterministic = sampler is None
        self._network = network
        self._encode = encode
        self._offset = offset
        self._sampler = sampler
        self._shape = task.action_space.shape or ()
        self.enumerable = isinstance(task.action_space, spaces.Discrete) and not task.action_space.start | offset
        # With one-hot inputs or shifted actions, the network alone is not the policy.
        if isinstance(task.observation_space, spaces.Box) and not np.any(first_action(task.action_space) | offset):
            self.network = network

    def act(self, observations: Batch, memory: "Batch | None", draws: Draws) -> "tuple[Array, None]":
        inputs = self._encode(observations)
        if self._sampler is None:
            actions = self._network.actions(self._network.outputs(inputs))
        else:
            actions = self._sampler(inputs, draws)
        return (actions + self._offset if self._offset else actions).reshape(len(inputs), *self._shape), None

    def chances(self, observations: Batch, allowed: Bools) -> Floats:
        inputs = self._encode(observations)
        if isinstance(self._sampler, DiscreteSampler):
            return self._sampler.chances(inputs, allowed)
        return greedy_chances(self._network.outputs(inputs), allowed)

    def possible(self, observations: Batch, allowed: Bools) -> Bools:
        """Those whose score is within the rounding of float32, in any order of summation, of the best."""
        if not self.deterministic:
            return allowed
        from saferl.bounds.affine import constant
        from saferl.bounds.linearization import Linearizer

        network = self._network
        inputs = constant(network.input_program(self._encode(observations).T))
        scores = Linearizer(network.layers).enclose(inputs, np.eye(network.output_size))
        best = np.where(allowed, scores.low.T, -np.inf).max(axis=1, keepdims=True)
        return np.asarray(allowed & ~(best > scores.high.T + TIE32))


@dataclass(frozen=True)
class DiscreteSampler:
    network: Network
    #: From the outputs and the allowed actions to the chance of each action.
    rule: Callable[[Array, Bools], Floats]

    def chances(self, inputs: Array, allowed: Bools) -> Floats:
        return self.rule(self.network.outputs(inputs), allowed)

    def __call__(self, inputs: Array, draws: Draws) -> Array:
        return draws.choice("policy", self.chances(inputs, np.ones((len(inputs), self.network.output_size), bool)))


def softmax_sampler(network: Network) -> Sampler:
    def softmax(outputs: Array, allowed: Bools) -> Floats:
        logits = np.where(allowed, outputs.astype(np.float64), -np.inf)
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    return DiscreteSampler(network, softmax)


def epsilon_sampler(network: Network, epsilon: float) -> Sampler:
    return DiscreteSampler(network, partial(greedy_chances, epsilon=epsilon))


def gaussian_sampler(network: Network, deviation: Callable[[Array], Array]) -> Sampler:
    """Noise is added after the mean is limited, and before it is squashed or clipped."""
    if network.head is None:
        raise ValueError("Gaussian noise needs continuous actions.")
    limit, unlimited = network.head.limit, replace(network, head=replace(network.head, limit=np.inf))

    def sample(inputs: Array, draws: Draws) -> Array:
        mean = np.clip(network.outputs(inputs), -limit, limit)
        return unlimited.actions(mean + deviation(inputs) * draws.normal("policy", network.output_size))

    return sample


def explore(greedy: Array, count: int, epsilon: float, draws: Draws) -> Array:
    """With chance `epsilon`, a uniformly random one of `count` actions in place of the greedy one."""
    chance, pick = draws.uniform("policy", 2).T
    return np.where(chance < epsilon, (pick * count).astype(np.int64), greedy)
