"""Runs one batch of episodes in lockstep and records them."""

import math
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Array, Batch, Floats, Ints, Keys, for_kernel, take_rows
from saferl.core.errors import SafeRLError
from saferl.core.jit import kernel
from saferl.core.random import Draws
from saferl.core.shield import INTERVENED
from saferl.core.traces import Traces, offsets_of
from saferl.envs.shielding import Shielding
from saferl.envs.simulator import MAX_EPISODE_STEPS, EpisodeError, Simulator
from saferl.envs.spaces import leaves
from saferl.rollout.loop import Loop

if TYPE_CHECKING:
    from saferl.rollout.script import Player

#: A signal that the engine adds on request: the step's disturbances, as `Noise.log_likelihood` defines it.
LOG_LIKELIHOOD = "disturbance.log_likelihood"


def simulated_signals(loop: Loop, signals: Sequence[str]) -> list[str]:
    """What the environment must yield for these signals: all but the engine's own, and then those of the shield."""
    wanted = [*signals, *(loop.shield.signals if loop.shield else ())]
    return [name for name in dict.fromkeys(wanted) if name not in (LOG_LIKELIHOOD, INTERVENED)]


def run_batch(
    loop: Loop,
    keys: Keys,
    episodes: Ints,
    signals: Sequence[str],
    *,
    starts: Floats | None = None,
    horizon: int | None = None,
    real: bool = False,
    player: "Player | None" = None,
) -> Traces:
    """One trace for each key. `episodes` only labels them. A `player` chooses what would otherwise be drawn."""
    env, policy, noise = loop.env, loop.policy, loop.noise
    simulated = simulated_signals(loop, signals)
    recorded = [name for name in simulated if name in signals]
    own = {name: np.full(len(keys), np.nan) for name in (LOG_LIKELIHOOD, INTERVENED) if name in signals}
    recorder = _Recorder(len(keys))
    lanes = np.arange(len(keys))
    position = 0
    try:
        with closing(env.simulator(simulated, real=real)) as simulator:
            draws = _steer(simulator, *player.draws(lanes, 0, None)) if player else Draws(keys)
            frame = simulator.reset(keys, noise.starts(draws) if starts is None else starts)
            memory = policy.initial_memory(len(keys))
            shielding = Shielding(loop.shield, simulated, frame) if loop.shield else None
            while True:
                observations = frame.observations
                _refuse_nan(observations, "the environment's observation is NaN")
                rows = frame.signals[: len(recorded)]
                recorder.add(lanes, np.concatenate([rows, list(own.values())]) if own else rows)
                if frame.ended.any():
                    recorder.finished[lanes[frame.ended]] = True
                    running = ~frame.ended
                    lanes, keys, observations = lanes[running], keys[running], take_rows(observations, running)
                    memory = None if memory is None else take_rows(memory, running)
                    simulator.keep(running)
                    if shielding:
                        shielding.keep(running)
                if position == horizon or not len(lanes):
                    break
                if position >= MAX_EPISODE_STEPS and env.max_steps is None and horizon is None:
                    raise EpisodeError(0, "it has not ended, and the environment has no time limit. Set env.max_steps")
                draws = Draws(keys, position)
                position += 1
                if player:
                    draws = _steer(simulator, *player.draws(lanes, position, observations))
                observations = noise.observed(observations, draws)
                actions, memory = policy.act(observations, memory, draws)
                actions = _checked(actions, env.action_space, len(lanes))
                if shielding:
                    actions = shielding.filter(policy, observations, actions, draws)
                actions = noise.applied(actions, draws)
                frame = simulator.step(actions, noise.pushes(draws))
                if shielding:
                    shielding.advance(actions, frame)
                if LOG_LIKELIHOOD in own:
                    own[LOG_LIKELIHOOD] = noise.log_likelihood(draws)
                if INTERVENED in own:
                    own[INTERVENED] = shielding.intervened * 1.0 if shielding else np.zeros(len(lanes))
    except EpisodeError as error:
        raise SafeRLError(f"Episode {episodes[lanes[error.lane]]}, step {position}: {error}.") from error
    return recorder.traces([*recorded, *own], episodes, env.step_signals | {LOG_LIKELIHOOD, INTERVENED})


def _steer(simulator: Simulator, draws: Draws, of_environment: Draws) -> Draws:
    if steer := getattr(simulator, "steer", None):
        steer(of_environment)
    return draws


def _refuse_nan(batch: Batch, message: str) -> None:
    for leaf in leaves(batch):
        if leaf.dtype.kind == "f" and math.isnan(leaf.min()):
            raise EpisodeError(int(np.argwhere(np.isnan(leaf))[0, 0]), message)


def _checked(actions: Array, space: gym.Space[Any], episodes: int) -> Array:
    """A model, unlike most real environments, would quietly accept an impossible action."""
    actions = np.asarray(actions)
    shape = (episodes, *(space.shape or ()))
    if actions.size != math.prod(shape) or actions.dtype.kind not in "biuf":
        raise EpisodeError(0, f"the agent's action {actions[:1].tolist()} does not fit the action space {space}")
    _refuse_nan(actions, "the agent's action is NaN")
    converted = actions.reshape(shape).astype(space.dtype, copy=False)
    if isinstance(space, gym.spaces.Discrete):
        flat = actions.reshape(shape)
        if (lane := _first_outside(for_kernel(flat, np.float64), int(space.start), int(space.n))) >= 0:
            raise EpisodeError(lane, f"the agent's action {flat[lane]} is not in {space}")
    elif not isinstance(space, gym.spaces.Box):
        given, start = actions.reshape(shape), getattr(space, "start", 0)
        wrong = (given < start) | (given >= start + getattr(space, "nvec", 2)) | (given != converted)
        if wrong.any():
            lane = int(np.argwhere(wrong)[0, 0])
            raise EpisodeError(lane, f"the agent's action {given[lane].tolist()} is not in {space}")
    return converted


@kernel
def _first_outside(actions: Floats, start: int, count: int) -> int:
    for lane in range(len(actions)):
        if not (start <= actions[lane] < start + count and actions[lane] == np.floor(actions[lane])):
            return lane
    return -1


class _Recorder:
    """Collects position after position, and lays them out episode after episode."""

    def __init__(self, episodes: int) -> None:
        self.finished = np.zeros(episodes, bool)
        self._frames: list[tuple[Ints, Floats]] = []

    def add(self, lanes: Ints, signals: Floats) -> None:
        # A copy, since a view would keep the simulator's whole state alive.
        self._frames.append((lanes, signals.copy()))

    def traces(self, names: Sequence[str], episodes: Ints, step_signals: frozenset[str]) -> Traces:
        lengths = np.zeros(len(episodes), np.int64)
        last_seen = None
        for position, (lanes, _) in reversed(list(enumerate(self._frames))):
            if lanes is not last_seen:
                lengths[lanes] = np.maximum(lengths[lanes], position + 1)
                last_seen = lanes
        offsets = offsets_of(lengths)
        values = np.empty((len(names), offsets[-1]))
        for position, (lanes, signals) in enumerate(self._frames):
            _scatter(signals, lanes, offsets, position, values)
        return Traces(dict(zip(names, values, strict=True)), offsets, episodes, self.finished, step_signals)


@kernel
def _scatter(signals: Floats, lanes: Ints, offsets: Ints, position: int, values: Floats) -> None:
    for row in range(len(signals)):
        for column in range(len(lanes)):
            values[row, offsets[lanes[column]] + position] = signals[row, column]
