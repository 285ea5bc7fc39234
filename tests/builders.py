"""Small networks, policies and environments that tests in several folders build on."""

from itertools import pairwise

import gymnasium as gym
import numpy as np

from saferl.core.network import Activation, BoxHead, Layer, Network
from saferl.core.policy import Policy
from saferl.core.program import Program
from saferl.envs.environment import Environment
from saferl.envs.model import Model, trace_model


class PlainPolicy(Policy):
    thread_safe = True

    def __init__(self, network):
        self.network = network

    def act(self, observations, memory, draws):
        return self.network.actions(self.network.outputs(observations)), None


def random_layers(rng, sizes, activation, scale=1.0):
    pairs = list(pairwise(sizes))
    return tuple(
        Layer(
            scale * rng.normal(size=(rows, columns)) / np.sqrt(columns),
            0.3 * rng.normal(size=rows),
            activation if index < len(pairs) - 1 else Activation.IDENTITY,
        )
        for index, (columns, rows) in enumerate(pairs)
    )


def random_policy(rng, env, hidden, activation, scale=2.0):
    space = env.action_space
    discrete = isinstance(space, gym.spaces.Discrete)
    head = None if discrete else BoxHead(space.low.astype(float), space.high.astype(float), bool(rng.integers(2)))
    sizes = [len(env.observation_names), *hidden, int(space.n) if discrete else space.shape[0]]
    return PlainPolicy(Network(random_layers(rng, sizes, activation, scale), head=head))


def linear_policy(gains, bias=0.0):
    """Takes action 1 where `gains @ observation + bias` is positive."""
    return PlainPolicy(Network((Layer([np.zeros(len(gains)), gains], [0.0, bias]),)))


def balancer():
    return linear_policy([0.1, 0.25, 3.5, 1.0])


class Line(gym.Env):
    """A point on a line that steps left or right by `stride`, and stops once it is beyond `edge`."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, stride=1.0, edge=100.0):
        self.stride, self.edge = stride, edge

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-0.25, 0.25, 1)
        return self.state.astype(np.float32), {}

    def step(self, action):
        self.state = self.state + (self.stride if action == 1 else -self.stride)
        return self.state.astype(np.float32), 0.0, bool(abs(self.state[0]) > self.edge), False, {}


class LineModel(Model):
    state = ("x",)
    start = {"x": (-0.25, 0.25)}  # noqa: RUF012
    domain = {"x": (-4.0, 4.0)}  # noqa: RUF012

    def __init__(self, stride=1.0, edge=100.0):
        self.stride, self.edge = stride, edge

    def step(self, state, action):
        return (state[0] + (2 * action - 1) * self.stride,)

    def terminated(self, state):
        return abs(state[0]) > self.edge

    def cost(self, state, action, next_state):
        return next_state[0] > 0.5


def line(stride=1.0, edge=100.0, max_steps=50):
    return Environment(
        lambda: gym.wrappers.TimeLimit(Line(stride, edge), max_steps), name="line", model=LineModel(stride, edge)
    )


class Modelled(gym.Env):
    """The real environment of a model that has no other."""

    def __init__(self, model, actions):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(model.state),), np.float64)
        self.action_space = actions
        self._graph = graph = trace_model(model, self.observation_space, actions, None)
        self._step = Program(graph.step_inputs, [*graph.next_state, graph.after_step["terminated"]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self._graph.start.at(self.np_random.random(len(self._graph.state_names)))
        return self.state.copy(), {}

    def step(self, action):
        out = self._step(np.concatenate([self.state, np.ravel(action), [0]])[:, None])[:, 0]
        self.state = out[:-1]
        return self.state.copy(), 0.0, bool(out[-1]), False, {}


def modelled(model, actions):
    return Environment(lambda: gym.wrappers.TimeLimit(Modelled(model, actions), 150), model=model)
