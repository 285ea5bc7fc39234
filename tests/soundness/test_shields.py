"""Shields on random continuous loops, against agents that push at their limits."""

import math
from collections import Counter

import numpy as np

from saferl.core.policy import Policy
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.shield.grid_synthesis import GridGame
from saferl.shield.predictive import make_predictive_shield
from saferl.shield.settings import GameSettings, PredictiveSettings
from saferl.spec.spec import make_spec
from tests.soundness import worlds
from tests.soundness.worlds import pick
from tests.spec import definition

STEPS = 12


class Adversary(Policy):
    """Each episode leans to one end of the action space, by a degree of its own."""

    deterministic = False

    def __init__(self, world):
        self._world = world

    def act(self, observations, memory, draws):
        space, lean = self._world.action_space, (draws.keys % np.uint64(5)).astype(int)[:, None] - 2
        share = np.clip(2 * draws.uniform("policy") - 0.5 + 0.7 * lean, 0, 1)
        if self._world.discrete:
            return np.rint(share[:, 0] * (space.n - 1)).astype(int), None
        return np.clip(space.low + share * (space.high - space.low), space.low, space.high), None


def requirement(rng, world, careful, *, clock):
    """A formula that the careful loop just keeps, and that an adversary breaks."""
    own, wild = (worlds.brute_force(rng, world, loop, STEPS) for loop in (careful, Loop(world.env, Adversary(world))))
    for _ in range(12):
        formula = "G", (0, math.inf), worlds.random_formula(rng, world, wild, clock=clock, totals=False)
        kept, broken = worlds.boundary(formula, own), worlds.boundary(formula, wild)
        if kept and broken and (room := (broken[0] - kept[0]) * kept[1]) > 0.05:
            limit = float(kept[0] + kept[1] * room * rng.uniform(0.2, 0.8))
            return make_spec(definition.text(worlds.with_limit(formula, limit)))
    return None


def violations(spec, loop, **keys):
    traces = rollout(loop, 300, signals=spec.formula.signals, workers=1, **keys)
    return spec.formula.evaluate(traces).violated.sum()


def test_no_adversary_gets_past_a_game_on_a_grid(seeds):
    counts = Counter()
    for seed in seeds(10):
        rng = np.random.default_rng(seed)
        world, disturbance = worlds.World(rng, max_steps=99), Disturbance(push=pick(rng, [0, 0, 0.004]))
        spec = requirement(rng, world, Loop(world.env, worlds.random_agent(rng, world), disturbance), clock=False)
        if spec is None:
            continue
        game, width = (
            GridGame(world.env, spec, disturbance, GameSettings(pick(rng, ["pre", "post"]))),
            pick(rng, [1, 4]),
        )
        grid = pick(rng, game.layouts).grid((64 if width == 1 else 160) ** 2, width)
        if found := game.attempt(grid, game.options.sequences(int(rng.integers(1, 4)), 16), width):
            bare, shielded = (Loop(world.env, Adversary(world), disturbance, shield) for shield in (None, found[0]))
            assert violations(spec, shielded, horizon=40) == violations(spec, shielded, horizon=5, real=True) == 0, seed
            counts["needed" if violations(spec, bare, horizon=40) else "idle"] += 1
        else:
            counts["no shield"] += 1
    print(counts)
    assert counts["needed"] >= len(seeds(10)) / 2


def test_no_adversary_gets_past_a_forecast_of_the_whole_episode(seeds):
    """If the backup keeps the formula from the start, then it does so after every action that passes."""
    counts = Counter()
    for seed in seeds(10):
        rng = np.random.default_rng(10**6 + seed)
        world = worlds.World(rng, max_steps=STEPS)
        careful = Loop(world.env, worlds.random_agent(rng, world))
        spec = requirement(rng, world, careful, clock=True) if careful.policy.deterministic else None
        if spec is None or violations(spec, careful):
            continue
        settings = PredictiveSettings(pick(rng, ["pre", "post"]), horizon=STEPS)
        shield, _ = make_predictive_shield(world.env, spec, settings, backup=careful.policy)
        assert violations(spec, Loop(world.env, Adversary(world), shield=shield)) == 0, seed
        counts["needed" if violations(spec, Loop(world.env, Adversary(world))) else "idle"] += 1
    print(counts)
    assert counts["needed"] >= len(seeds(10)) / 2
