"""Counterexamples are run in the real environment before anyone calls them one."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from saferl.core.arrays import Array, Batch, Floats
from saferl.core.counterexample import Counterexample
from saferl.core.policy import Policy
from saferl.core.random import Draws
from saferl.core.traces import Traces
from saferl.rollout.batch import run_batch
from saferl.rollout.loop import Loop

if TYPE_CHECKING:
    from saferl.rollout.script import Player
    from saferl.spec.formula import Formula


def confirm(
    loop: Loop, formula: "Formula", key: int, start: Floats | None = None, horizon: int | None = None, episode: int = 0
) -> Counterexample | None:
    """Run the episode of this key in the real environment, agent in the loop. None unless it violates `formula`.

    `episode` only labels the trace, and any error on the way.
    """
    signals = list(dict.fromkeys([*loop.env.default_signals, *sorted(formula.signals)]))
    return _if_violating(formula, key, start, _run_one(loop, key, episode, start, signals, horizon))


def confirm_actions(loop: Loop, formula: "Formula", key: int, simulated: Traces) -> Counterexample | None:
    """Like `confirm`, but with the actions of one simulated episode, for an agent that may not repeat them."""
    trace = replay(loop, Counterexample(formula.text, -1, key, None, simulated))
    return _if_violating(formula, key, None, trace)


def _if_violating(formula: "Formula", key: int, start: Floats | None, trace: Traces) -> Counterexample | None:
    evaluation = formula.evaluate(trace)
    if evaluation.satisfied[0] or not evaluation.decided[0]:
        return None
    return Counterexample(formula.text, int(evaluation.violation_step[0]), int(key), start, trace)


def replay(loop: Loop, counterexample: Counterexample) -> Traces:
    """Apply a counterexample's recorded actions to the real environment, from its start and under its pushes.

    The agent is not asked again: a black box need not answer the same way twice.
    """
    env, recorded = loop.env, counterexample.trace
    actions = np.stack([recorded[name][1:] for name in env.action_names], axis=1)
    # The recorded actions are the applied ones, so they already hold any action noise and the shield's replacements.
    scripted = Loop(env, Script(actions), replace(loop.disturbance, action=0.0))
    signals = [name for name in recorded.signals if name in env.signals]
    player = None
    if counterexample.script:
        from saferl.rollout.script import Layout, Player, script_of

        layout = Layout(env, loop.noise)
        player = Player(layout, script_of(counterexample, layout))
    episode = int(recorded.episodes[0])
    return _run_one(scripted, counterexample.key, episode, counterexample.start, signals, len(actions), player)


def _run_one(
    loop: Loop, key: int, episode: int, start: Floats | None, signals: list[str], horizon: int | None,
    player: "Player | None" = None,
) -> Traces:  # fmt: skip
    starts = None if start is None else np.array([start], np.float64)
    keys = np.array([key], np.uint64)
    return run_batch(loop, keys, np.array([episode]), signals, starts=starts, horizon=horizon, real=True, player=player)


class Script(Policy):
    """Plays the given actions in one episode."""

    def __init__(self, actions: Floats) -> None:
        self._actions = actions

    def act(self, observations: Batch, memory: "Batch | None", draws: Draws) -> "tuple[Array, Batch | None]":
        return self._actions[draws.step : draws.step + 1], None
