"""Slow, plain versions of the gridworld's rules and of a safety game, to test the fast ones against."""

from itertools import product

import numpy as np
from hypothesis import strategies as st

from saferl.envs.factory import make_environment
from saferl.envs.settings import GridworldSettings, GymSettings

STEPS = [(-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)]

small_maps = st.builds(
    GridworldSettings,
    map=st.just("generated"),
    size=st.integers(3, 4),
    walls=st.integers(0, 4),
    guards=st.integers(1, 2),
    vision=st.integers(0, 3),
    seed=st.integers(0, 10_000),
)


def generated(seed, size=4, walls=3, guards=1, **keys):
    return make_environment(GridworldSettings("generated", size=size, walls=walls, guards=guards, seed=seed, **keys))


def lake(max_steps=None, **kwargs):
    return make_environment(GymSettings("FrozenLake-v1", kwargs, max_steps=max_steps))


def step(rows, vision, agent, guards, action):
    """The equally likely outcomes, each as (agent, guards, caught)."""

    def ahead(cell, way):
        row, col = cell[0] + STEPS[way][0], cell[1] + STEPS[way][1]
        return (row, col) if 0 <= row < len(rows) and 0 <= col < len(rows[0]) and rows[row][col] != "#" else None

    def sees(cell, way):
        for _ in range(vision):
            cell = cell and ahead(cell, way)
            if cell == agent:
                return True
        return False

    taken = {cell for cell, _ in guards}
    if ahead(agent, action) not in {None, *taken}:
        agent = ahead(agent, action)
    options = []
    for cell, facing in guards:
        moves = [(ahead(cell, way), way) for way in range(4) if ahead(cell, way) not in {None, agent, *taken}]
        options.append([move for move in moves if move[1] != facing ^ 1] or moves or [(cell, facing)])
    joints = [joint for joint in product(*options) if len({cell for cell, _ in joint}) == len(guards)]
    return [(agent, joint, any(sees(*guard) for guard in joint)) for joint in joints or [tuple(guards)]]


def solve(starts, moves):
    """`moves(state)` lists the successors of each move, with None for a loss. Returns (reachable, winning)."""
    graph, queue = {}, list(starts)
    while queue:
        if (state := queue.pop()) is not None and state not in graph:
            graph[state] = moves(state)
            queue += [target for targets in graph[state] for target in targets]
    winning = set(graph)
    while lost := {s for s in winning if not any(winning.issuperset(targets) for targets in graph[s])}:
        winning -= lost
    return set(graph), winning


def table_risk(env, chances, bad, steps):
    """The probability of entering a bad state of a toy-text environment, straight from its table."""
    bare = env.make().unwrapped
    values = np.zeros(len(bare.P))
    for _ in range(steps):
        values = np.array(
            [
                sum(
                    chances[state][action] * p * (1.0 if target in bad else 0.0 if done else values[target])
                    for action, entries in row.items()
                    for p, target, _, done in entries
                )
                for state, row in bare.P.items()
            ]
        )
    return bare.initial_state_distrib @ values
