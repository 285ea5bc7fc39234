import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saferl.agents.heuristics import RandomPolicy
from saferl.core.traces import offsets_of
from saferl.finite.formula_table import track
from saferl.finite.game import LOST, WON, losing_play, safe_moves, solve
from saferl.finite.product import Product
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.spec.parser import parse
from tests.finite import oracles


class RandomArena:
    """Its few states are scattered over a wide range of numbers, so that they fall into many blocks."""

    def __init__(self, seed, size, moves):
        rng = np.random.default_rng(seed)
        self.size, self.moves = size, moves
        self.states = rng.choice(size, min(size, 40), replace=False).tolist()
        pool = [*self.states, *[LOST] * int(rng.integers(1, 12)), WON]
        self.edges = {s: [rng.choice(pool, rng.integers(1, 4)).tolist() for _ in range(moves)] for s in self.states}

    def successors(self, states, moves):
        rows = [self.edges[state][move] for state, move in zip(states.tolist(), moves.tolist(), strict=True)]
        return offsets_of(np.array([len(row) for row in rows])), np.array([t for row in rows for t in row], np.int64)

    def plain_moves(self, state):
        return [[None if t == LOST else t for t in targets if t != WON] for targets in self.edges[state]]


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.sampled_from([5, 300, 400_000]), st.integers(1, 3), st.integers(1, 3))
def test_the_solver_agrees_with_a_plain_fixpoint(seed, size, moves, workers):
    arena = RandomArena(seed, size, moves)
    reachable, winning = oracles.solve(arena.states[:2], arena.plain_moves)
    solution = solve(arena, np.array(arena.states[:2]), workers)
    assert (solution.reachable, solution.winning_count) == (len(reachable), len(winning))
    assert set(np.flatnonzero(np.unpackbits(solution.winning, bitorder="little")).tolist()) == winning
    states = sorted(reachable)
    expected = [[winning.issuperset(targets) for targets in arena.plain_moves(state)] for state in states]
    assert safe_moves(arena, solution.winning, np.array(states)).tolist() == expected
    for state in reachable - winning:
        play = losing_play(arena, solution, state)
        assert len(play) == solution.steps_to_lose(np.array([state]))[0]
        for move, reply in play:
            state = arena.edges[state][move][reply]
        assert state == LOST


@pytest.mark.parametrize(
    "text",
    [
        "G(!caught)",
        "G(row > 0 | col > 1)",
        "G(bumped -> X !bumped)",
        "G(bumped -> WX !bumped) & G(action == 4 -> F[0,3] action != 4)",
        "G(abs(row - guard0_row) + abs(col - guard0_col) > 1)",
        "!caught U goal",
        "total(bumped) <= 2",
        "total(reward) >= -5",
        "G(step > 4 -> !caught) & G(truncated -> row > 0)",
        "G(terminated -> goal)",
    ],
)
@pytest.mark.parametrize("timeless", [True, False])
def test_the_tracker_judges_episodes_as_the_monitor_does(text, timeless):
    env, formula = oracles.generated(5, max_steps=8), parse(text)
    model = env.finite
    tracker = track(model, formula, env.max_steps, timeless=timeless)
    traces = rollout(Loop(env, RandomPolicy(env)), 300, workers=1)
    verdicts = []
    for index in range(len(traces)):
        signals = traces.episode(index)
        states = model.states_of(signals)
        labels = tracker.labels.after_step(states[1:], np.array([signals[name][1:] for name in tracker.labels.names]))
        memory = tracker.first[tracker.labels.at_start(states[:1])[0]]
        for label in labels:
            memory = memory if memory < 0 else tracker.following[memory, label]
        verdicts.append(memory != LOST and (memory == WON or timeless or tracker.accepts[memory]))
    assert verdicts == formula.evaluate(traces).satisfied.tolist()
    assert 0 < sum(verdicts) < len(verdicts)


def test_equivalent_memories_are_merged():
    model = oracles.generated(5).finite
    padded = track(model, parse("G(!caught) & G(caught -> WX !bumped) & G[0,5] !caught"), 100)
    assert Product(model, padded).size == model.size
