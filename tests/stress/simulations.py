"""Simulations as users write them, and exact answers about random walks."""

import numpy as np
from scipy.stats import norm

from saferl.agents.factory import make_agent
from saferl.agents.settings import RandomSettings
from saferl.envs.environment import Environment
from saferl.envs.factory import make_environment
from saferl.envs.simulation import BlackBox, GreyBox
from saferl.envs.simulation_env import SimulationEnvironment
from saferl.rollout.loop import Loop
from saferl.spec.spec import make_spec

NO_EVENT = make_spec("G(!event)")


def loop_of(source):
    """From an environment, its settings, or what makes a simulation."""
    if callable(source):
        source = SimulationEnvironment.of(source)
    env = source if isinstance(source, Environment) else make_environment(source)
    return Loop(env, make_agent(env, RandomSettings()))


def walk_probability(above, below=np.inf, horizon=10):
    """That a standard normal walk reaches `above` or `-below`, by Gauss-Legendre quadrature of its density."""
    nodes, weights = np.polynomial.legendre.leggauss(300)
    low = -min(below, 25)
    points, weights = low + (nodes + 1) * (above - low) / 2, weights * (above - low) / 2
    leaves = norm.sf(above - points) + norm.cdf(-below - points)
    total, density = norm.sf(above) + norm.cdf(-below), norm.pdf(points)
    for _ in range(horizon - 1):
        total += (density * weights) @ leaves
        density = norm.pdf(points[:, None] - points) @ (density * weights)
    return total


class TwoSided(GreyBox):
    """Fails at either end. With a `slope`, the distance to the lower end looks that many times as long."""

    horizon, observed, batched = 10, ("x",), True
    variables = {"step": norm()}  # noqa: RUF012

    def __init__(self, above, below, slope=1.0):
        self.above, self.below, self.slope = above, below, slope

    def reset(self, values):
        self.x = 0.0

    def step(self, values):
        self.x = self.x + values["step"]

    def observe(self):
        return (self.x,)

    def is_event(self):
        return (self.x >= self.above) | (self.x <= -self.below)

    def distance(self):
        return np.maximum(np.minimum(self.above - self.x, self.slope * (self.x + self.below)), 0)


class SeededWalk(BlackBox):
    horizon, observed = 5, ("x",)

    def __init__(self, threshold=4.0, tells=True, crashes=False):
        self.threshold, self.tells, self.crashes = threshold, tells, crashes

    def reset(self, generator):
        self.x = 0.0

    def step(self, generator):
        if self.crashes:
            print("printed state 1234")
            raise ValueError("hidden state 1234")
        self.x += (step := generator.normal())
        return -(step**2) / 2 if self.tells else None

    def observe(self):
        return (self.x,)

    def is_event(self):
        return self.x >= self.threshold

    def distance(self):
        return max(self.threshold - self.x, 0.0)
