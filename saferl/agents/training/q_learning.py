"""Tabular Q-learning, with or without a shield. A few episodes run side by side and update one table."""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from saferl.agents.q_table import QTable, TablePolicy
from saferl.agents.settings import QLearningSettings
from saferl.agents.training.recording import MAX_VALUES
from saferl.agents.training.training import EPISODES_FILE, TABLE_FILE, History, Score
from saferl.core.arrays import Array, Batch, Bools, Floats, Ints, take_rows
from saferl.core.errors import SafeRLError, require
from saferl.core.jit import kernel
from saferl.core.policy import Policy
from saferl.core.progress import progress
from saferl.core.random import Draws, episode_keys
from saferl.core.shield import INTERVENED, Shield
from saferl.core.trace_file import save_traces
from saferl.core.traces import Traces, offsets_of
from saferl.envs.environment import Environment
from saferl.envs.shielding import Shielding
from saferl.envs.simulator import MAX_EPISODE_STEPS, EpisodeError, Simulator


class Learner(TablePolicy):
    """Epsilon-greedy. Ties are broken at random, or a table of zeros would only ever try its first action."""

    def __init__(self, env: Environment, settings: QLearningSettings) -> None:
        super().__init__(env, env.finite.own_components if env.finite and settings.sees == "cell" else None)
        self._env = env
        self._rows: dict[int, int] = {}
        self.values = np.zeros((64, self.actions))
        self.epsilon = 1.0

    def rows(self, observations: Batch) -> Ints:
        known = self._rows
        rows = np.array([known.setdefault(code, len(known)) for code in self.codes(observations).tolist()], np.int64)
        if len(known) > len(self.values):
            self.values = np.vstack([self.values, np.zeros((len(known), self.actions))])
        return rows

    def chances(self, observations: Batch, allowed: Bools) -> Floats:
        rows = self.rows(observations)
        return _explore(self.values, rows, allowed, self.epsilon)

    def table(self) -> QTable:
        known = np.array(list(self._rows), np.int64)
        order = known.argsort()
        return QTable(self._env, self.ranges.shape[1], known[order], self.values[order])


class QLearning:
    """One run of training. Its randomness depends on the seed alone."""

    def __init__(self, env: Environment, settings: QLearningSettings, seed: int, shield: Shield | None = None) -> None:
        if shield:
            env.check_shield(shield)
        self._env, self._settings, self._seed, self._shield = env, settings, seed, shield
        self._learner = Learner(env, settings)
        recorded = env.signals_beside(["reward"])
        self._signals = list(dict.fromkeys(["reward", "terminated", *recorded, *(shield.signals if shield else ())]))
        self._frames: list[tuple[Ints, Floats]] = []
        self.steps = 0
        #: For each episode: the steps up to its end, and its return.
        self.returns: list[tuple[int, float]] = []

    def run(self, checkpoint: Callable[[QTable], None] | None = None) -> QTable:
        """Returns the final table. `checkpoint` is given the earlier ones, every `eval_every` episodes."""
        settings, budget = self._settings, self._settings.steps
        due = settings.eval_every
        with (
            closing(self._env.simulator(self._signals)) as simulator,
            progress("agent: Q-learning", budget or settings.episodes) as advance,
        ):
            while self.steps < budget if budget else len(self.returns) < settings.episodes:
                first, steps = len(self.returns), self.steps
                if checkpoint and first >= due:
                    checkpoint(self._table())
                    due = first + settings.eval_every
                count = settings.envs if budget else min(settings.envs, settings.episodes - first)
                self._learner.epsilon = max(settings.final_epsilon, settings.epsilon_decay**first)
                try:
                    self._run_episodes(simulator, np.arange(first, first + count))
                except EpisodeError as error:
                    raise SafeRLError(f"Q-learning on {self._env.name} failed: {error}.") from error
                advance(self.steps - steps if budget else count)
        return self._table()

    def traces(self) -> Traces:
        """The training episodes, as far as there was room to record them."""
        episodes = np.concatenate([episodes for episodes, _ in self._frames])
        values = np.hstack([rows for _, rows in self._frames])[:, episodes.argsort(kind="stable")]
        lengths = np.bincount(episodes)
        signals = dict(zip([*self._signals, INTERVENED], np.ascontiguousarray(values), strict=True))
        finished = np.ones(len(lengths), bool)
        return Traces(
            signals, offsets_of(lengths), np.arange(len(lengths)), finished, self._env.step_signals | {INTERVENED}
        )

    def _table(self) -> QTable:
        require(bool(np.isfinite(self._learner.values).all()), f"{self._env.name} gave a NaN or infinite reward.")
        return self._learner.table()

    def _run_episodes(self, simulator: Simulator, episodes: Ints) -> None:
        learner, first = self._learner, episodes[0]
        keys = episode_keys(self._seed, "q_learning", episodes)
        frame = simulator.reset(keys, None)
        shielding = Shielding(self._shield, self._signals, frame) if self._shield else None
        frames = [(episodes, np.vstack([frame.signals, np.full(len(keys), np.nan)]))]
        observations, totals = frame.observations, np.zeros((2, len(keys)))
        while len(keys):
            if len(frames) > (self._env.max_steps or MAX_EPISODE_STEPS):
                raise EpisodeError(0, "an episode does not end, and there is no time limit. Set env.max_steps")
            draws = Draws(keys, len(frames) - 1)
            actions = proposed = learner.act(observations, None, draws)[0]
            if shielding:
                actions = shielding.filter(learner, observations, proposed, draws)
            frame = simulator.step(actions, None)
            if shielding:
                shielding.advance(actions, frame)
            self._learn(observations, proposed, actions, frame.observations, frame.signals, shielding)
            frames.append((episodes, np.vstack([frame.signals, actions != proposed])))
            totals[0, episodes - first] += 1
            totals[1, episodes - first] += frame.signals[0]
            observations = frame.observations
            if frame.ended.any():
                running = ~frame.ended
                episodes, keys, observations = episodes[running], keys[running], take_rows(observations, running)
                simulator.keep(running)
                if shielding:
                    shielding.keep(running)
        if self.steps * len(self._signals) <= MAX_VALUES:
            self._frames += frames
        for steps, total in totals.T.tolist():
            self.steps += int(steps)
            self.returns.append((self.steps, total))

    def _learn(
        self, before: Batch, proposed: Array, taken: Array, after: Batch, signals: Floats, shielding: Shielding | None
    ) -> None:
        """Under `pre` the target looks only at allowed actions. Under `post` a replaced action learns too."""
        learner, settings, shield = self._learner, self._settings, self._shield
        allowed = np.ones((len(taken), learner.actions), bool)
        if shielding and shield and shield.mode == "pre":
            allowed, proposed = shielding.allowed(), taken
        rows, following = learner.rows(before), learner.rows(after)
        rewards, discounts = signals[0].copy(), settings.gamma * (signals[1] == 0)
        _update(
            learner.values, rows, proposed, taken, rewards, discounts, following, allowed,
            float(settings.learning_rate), float(shield.penalty if shield else 0),
        )  # fmt: skip


def train_table(
    env: Environment,
    settings: QLearningSettings,
    score: Callable[[Policy], Score],
    folder: Path,
    *,
    seed: int = 0,
    shield: Shield | None = None,
) -> None:
    """Fills the existing `folder` with the best table, the training episodes and the history.

    A table that does not see the whole state can learn a good way and lose it again, so the last is not the one kept.
    """
    began, training = time.monotonic(), QLearning(env, settings, seed, shield)
    scores: dict[int, Score] = {}

    def keep_if_best(table: QTable) -> None:
        scores[training.steps] = found = score(table)
        if found.rank >= max(one.rank for one in scores.values()):
            table.save(folder / TABLE_FILE, settings.final_epsilon)

    # Without a time limit, a table that is half learned may never end an episode.
    keep_if_best(training.run(keep_if_best if env.max_steps else None))
    save_traces(training.traces(), folder / EPISODES_FILE)
    kept = max(scores, key=lambda step: (scores[step].rank, step))
    evaluations = [(step, one.mean_return) for step, one in scores.items()]
    History(training.steps, time.monotonic() - began, kept, scores[kept], training.returns, evaluations).save(folder)


@kernel
def _explore(values: Floats, rows: Ints, allowed: Bools, epsilon: float) -> Floats:
    chances = np.zeros(allowed.shape)
    for lane in range(len(rows)):
        best = _best(values[rows[lane]], allowed[lane])
        options = ties = 0
        for action in range(allowed.shape[1]):
            options += allowed[lane, action]
            ties += allowed[lane, action] and values[rows[lane], action] == best
        for action in range(allowed.shape[1]):
            if allowed[lane, action]:
                chances[lane, action] = epsilon / options + (1 - epsilon) * (values[rows[lane], action] == best) / ties
    return chances


@kernel
def _update(
    values: Floats, rows: Ints, proposed: Ints, taken: Ints, rewards: Floats, discounts: Floats, following: Ints,
    allowed: Bools, rate: float, penalty: float,
) -> None:  # fmt: skip
    for lane in range(len(rows)):
        target = rewards[lane] + discounts[lane] * _best(values[following[lane]], allowed[lane])
        own = values[rows[lane]]
        own[taken[lane]] += rate * (target - own[taken[lane]])
        if proposed[lane] != taken[lane]:
            own[proposed[lane]] += rate * (target - penalty - own[proposed[lane]])


@kernel
def _best(values: Floats, allowed: Bools) -> float:
    best = -np.inf
    for action in range(len(values)):
        if allowed[action]:
            best = max(best, values[action])
    return best
