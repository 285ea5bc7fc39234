"""Checks a model where the agent goes. Random actions, which test it first, seldom get that far or last that long."""

from collections.abc import Mapping, Sequence

import numpy as np

from saferl.bounds import affine
from saferl.bounds.graph import enclose
from saferl.bounds.rounding import FLOAT64
from saferl.core.arrays import Floats
from saferl.core.box import Box
from saferl.core.errors import require
from saferl.core.program import Program
from saferl.core.random import Draws, episode_keys
from saferl.envs.conformance import compare_steps, compared_signals
from saferl.envs.model import ModelGraph
from saferl.rollout.batch import run_batch
from saferl.rollout.loop import Loop
from saferl.rollout.proof_problem import Problem

_EPISODES = 8
_MOST_STEPS = 2000


def check_agreement(
    loop: Loop, starts: Floats | None = None, horizon: int | None = None, covered: Mapping[str, float] | None = None
) -> None:
    """Runs a few episodes in the real environment, and refuses a model that mispredicts any of their steps.

    `covered` holds, by signal, the differences that a proof allows for. A larger one is refused too.
    """
    model = loop.env.model
    if model is None:
        return
    episodes = np.arange(_EPISODES if starts is None else len(starts))
    keys, names = episode_keys(0, "agreement", episodes), compared_signals(model)
    traces = run_batch(
        loop, keys, episodes, [*names, *model.action_names, "step"], starts=starts,
        horizon=min(horizon or _MOST_STEPS, _MOST_STEPS), real=True,
    )  # fmt: skip
    after = np.flatnonzero(traces.positions)
    states = np.column_stack([traces[name][after - 1] for name in model.state_names])
    if loop.noise.push is not None:
        pushes = np.array([loop.noise.pushes(Draws(keys, step)) for step in range(traces.steps.max())])
        states += pushes[traces.positions[after] - 1, np.repeat(episodes, traces.steps)]
    inputs = np.column_stack([states, *(traces[name][after] for name in (*model.action_names, "step"))])
    errors = compare_steps(model, names, inputs, np.column_stack([traces[name][after] for name in names]))
    for name, allowed in (covered or {}).items():
        seen = traces[name][after]
        error = errors[name] if name in model.observation_names else _beyond_bounds(model, name, inputs, seen)
        require(
            error <= allowed + FLOAT64 * np.abs(seen).max(initial=1.0),
            f"Where this agent goes, the model's {name} differs from the environment's by {error:.1e}, but a "
            f"proof would cover only {allowed:.1e}. Widen the model's domain to hold the states that the agent "
            "reaches, or mark what the environment computes in single precision with ops.float32.",
        )


def check_before_proof(loop: Loop, problem: Problem, boxes: Sequence[Box], seed: int) -> None:
    """From a few states of each box, against the differences that a proof of `problem` covers."""
    fractions = np.random.default_rng(seed).random((_EPISODES, len(problem.model.state_names)))
    starts = np.concatenate([box.at(fractions) for box in boxes])
    check_agreement(loop, starts, problem.horizon, problem.mismatch)


def _beyond_bounds(model: ModelGraph, name: str, inputs: Floats, seen: Floats) -> float:
    """How far the real values lie outside the model's bounds, which already hold the rounding that it declares."""
    (bounds,) = enclose(Program(model.step_inputs, [model.after_step[name]]), list(map(affine.constant, inputs.T)))
    return float(np.fmax.reduce(np.maximum(bounds.low - seen, seen - bounds.high), initial=0.0))
