"""Tabular Q-learning of an adversary. Episodes run in small batches, and the table learns from each in turn."""

import math
from dataclasses import replace

import numpy as np

from saferl.core.arrays import Floats, Ints
from saferl.core.errors import require
from saferl.core.jit import kernel
from saferl.envs.environment import Environment
from saferl.rollout.script import Layout
from saferl.search.problem import Episodes
from saferl.stress.adversary import TableAdversary, action_limits, input_names, one_each, seen_range
from saferl.stress.search import Search
from saferl.stress.settings import QLearningSettings

_MAX_ENTRIES = 50_000_000
_MAX_INPUTS = 32
_BATCH = 50


def empty_table(env: Environment, layout: Layout, settings: QLearningSettings) -> TableAdversary:
    """Its range is still to be set."""
    inputs = input_names(env)
    cells = one_each(settings.state_divs, len(inputs) - 1, "state_divs").tolist()
    levels = one_each(settings.act_divs, layout.step_size, "act_divs").tolist()
    require(
        math.prod(cells) * math.prod(levels) <= _MAX_ENTRIES and len(cells) + len(levels) <= _MAX_INPUTS,
        f"The table for {len(cells)} observed numbers and {len(levels)} variables would exceed {_MAX_ENTRIES:,} "
        f"entries or {_MAX_INPUTS} axes. Lower stress.state_divs and stress.act_divs, or use stress=sac.",
    )
    axes = map(np.linspace, *action_limits(layout, settings), levels)
    actions = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(levels))
    actions = actions[np.argsort(np.linalg.norm(actions, axis=1), kind="stable")]
    return TableAdversary(inputs, np.zeros(len(cells)), np.ones(len(cells)), np.zeros((*cells, len(actions))), actions)


def qlearning(search: Search, settings: QLearningSettings) -> TableAdversary:
    table, generator = empty_table(search.problem.loop.env, search.problem.layout, settings), search.generator

    def at_random(seen: Floats) -> Floats:
        return np.asarray(table.actions[generator.integers(len(table.actions), size=len(seen))])

    def exploring(seen: Floats) -> Floats:
        return np.where(generator.random((len(seen), 1)) < settings.eps, at_random(seen), table(seen))

    episodes = search.run(search.sample(4 * _BATCH), at_random)
    table = _with_range(table, episodes, settings)
    numbers = {action.tobytes(): number for number, action in enumerate(table.actions)}
    while True:
        if episodes.seen is not None:
            taken = search.problem.layout.by_step(episodes.scripts.normals)
            chosen = np.zeros(taken.shape[:2], np.int64)
            chosen[episodes.counted[:, 1:]] = [numbers[action.tobytes()] for action in taken[episodes.counted[:, 1:]]]
            rates = settings.alpha, settings.gamma, settings.reverse_update
            _learn(table.rows, table.cells(episodes.seen), chosen, search.reward.of(episodes), episodes.steps, *rates)
        if not search.left:
            return table
        episodes = search.run(search.sample(_BATCH), exploring)


def _with_range(table: TableAdversary, episodes: Episodes, settings: QLearningSettings) -> TableAdversary:
    low, high = table.low, table.high
    if episodes.seen is not None and episodes.steps.any():
        low, high = seen_range(episodes.seen[episodes.counted[:, 1:], :-1])
    low = low if settings.state_mins is None else one_each(settings.state_mins, len(low), "state_mins")
    high = high if settings.state_maxs is None else one_each(settings.state_maxs, len(low), "state_maxs")
    require(bool(np.all(low < high)), "stress.state_mins must be below stress.state_maxs.")
    return replace(table, low=low, high=high)


@kernel
def _learn(
    values: Floats, cells: Ints, actions: Ints, rewards: Floats, steps: Ints, alpha: float, gamma: float, reverse: bool
) -> None:
    for episode in range(len(steps)):
        for turn in range(steps[episode]):
            step = steps[episode] - 1 - turn if reverse else turn
            target = rewards[episode, step + 1]
            if step + 1 < steps[episode]:
                target += gamma * values[cells[episode, step + 1]].max()
            cell, action = cells[episode, step], actions[episode, step]
            values[cell, action] += alpha * (target - values[cell, action])
