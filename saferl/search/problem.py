"""A loop and a formula, as the adversary sees them: scripts in; failures, likelihoods and distances out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.counterexample import Counterexample
from saferl.core.errors import SafeRLError
from saferl.core.random import episode_keys
from saferl.core.traces import Traces
from saferl.envs.environment import Environment
from saferl.envs.simulation_env import SimulationEnvironment
from saferl.rollout.batch import LOG_LIKELIHOOD, run_batch, simulated_signals
from saferl.rollout.loop import Loop
from saferl.rollout.script import Layout, Player, Reaction, Scripts
from saferl.rollout.workers import ordered_map, worker_count
from saferl.spec.formula import Formula
from saferl.spec.graph import TRUE, UNBOUNDED, Kind

#: The entry of `info` by which an environment tells the likelihood of what it drew itself.
LOG_PROB = "log_prob"
_BATCH_NUMBERS = 1 << 22
_REAL_BATCH = 64
# Fewer episodes than this are quicker on one thread.
_THREAD_BATCH = 2048
_PROBE_EPISODES = 16
_PROBE_STEPS = 200
# Robustness can be infinite, and differences of distances must not be NaN.
_FAR = 1e9


@dataclass(frozen=True, eq=False)
class Episodes:
    """One row an episode. An episode counts up to its violation, so later positions hold zero."""

    scripts: Scripts
    failed: Bools
    #: The last position that counts.
    steps: Ints
    #: Shape (episodes, positions): relative to the mode, of what led to each position.
    log_likelihoods: Floats
    #: Shape (episodes, positions). In an episodic problem every position has the distance of the whole episode.
    distances: Floats
    traces: Traces
    #: What a reacting adversary saw before each step.
    seen: Floats | None

    def __len__(self) -> int:
        return len(self.failed)

    @property
    def counted(self) -> Bools:
        return np.arange(self.distances.shape[1]) <= self.steps[:, None]

    @cached_property
    def log_likelihood(self) -> Floats:
        return np.asarray(self.log_likelihoods.sum(axis=1))

    @cached_property
    def closest(self) -> Floats:
        """The smallest distance, and minus infinity for a failure."""
        return np.where(self.failed, -np.inf, np.where(self.counted, self.distances, np.inf).min(axis=1))


def horizon_of(env: Environment, horizon: int | None, fix: str) -> int:
    limits = [limit for limit in (env.max_steps, horizon) if limit]
    if not limits:
        raise SafeRLError(f"{env.name} has no time limit, and a search needs one. Set {fix}.")
    return min(limits)


class StressProblem:
    """Failure is violating the formula. Distance is its robustness or, if it reads only `event`, a simulation's."""

    def __init__(
        self, loop: Loop, formula: Formula, *, horizon: int | None = None, workers: int | None = None,
        signals: Sequence[str] = (),
    ) -> None:  # fmt: skip
        """`signals` are recorded beside those that the search itself needs."""
        self.loop, self.formula, self.layout = loop, formula, Layout(loop.env, loop.noise)
        self.horizon = horizon_of(loop.env, horizon, "env.max_steps")
        env, self._workers = loop.env, workers
        self._own_distance = isinstance(env, SimulationEnvironment) and formula.signals == {"event"}
        #: Whether distance is known only for whole episodes.
        self.episodic = env.description.episodic if self._own_distance else not _is_invariant(formula)  # type: ignore[attr-defined]
        needed = [*sorted(formula.signals), *["distance"] * self._own_distance, *{LOG_PROB}.intersection(env.signals)]
        self._signals = list(dict.fromkeys([*needed, *signals, LOG_LIKELIHOOD]))
        self._all_signals = list(dict.fromkeys([*env.default_signals, *self._signals]))
        simulated = simulated_signals(loop, self._signals)
        env.check_signals(simulated)
        self.compiled = env.is_compiled(simulated)

    @property
    def size(self) -> int:
        """How many standard normal numbers a script has."""
        return int(self.layout.size(self.horizon))

    @property
    def batch(self) -> int:
        """The most episodes that are worth holding at once."""
        return max(16, _BATCH_NUMBERS // (self.size + (self.horizon + 1) * len(self._signals)))

    @property
    def seeded_start(self) -> bool:
        return self._probe[0]

    @property
    def seeded_steps(self) -> bool:
        return self._probe[1]

    @property
    def ranked(self) -> bool:
        """Whether likelihoods cover all that is drawn after the start."""
        return self._probe[2] or (self.size > 0 and not self.seeded_steps)

    @property
    def transparent(self) -> bool:
        """Whether the normal numbers decide all that happens. A probe alone would overlook what is seldom drawn."""
        env = self.loop.env
        if isinstance(env, SimulationEnvironment):
            declared = env.description.grey
        else:
            declared = env.model is not None and self.loop.policy.deterministic
        return declared and not (self.seeded_start or self.seeded_steps)

    def sample(self, generator: np.random.Generator, count: int) -> Scripts:
        """Ordinary episodes."""
        seeds = generator.integers(2**64, size=(count, self.horizon + 1), dtype=np.uint64)
        return Scripts(generator.standard_normal((count, self.size)), seeds)

    def undisturbed(self, seen: Floats) -> Floats:
        """The null adversary: every variable of a step takes its median, which for noise is zero."""
        return np.zeros((len(seen), self.layout.step_size))

    def recording(self, signals: Sequence[str]) -> "StressProblem":
        return StressProblem(self.loop, self.formula, horizon=self.horizon, workers=self._workers, signals=signals)

    def cut(self, scripts: Scripts, horizon: int) -> Scripts:
        """The same episodes, stopped after so many steps."""
        return Scripts(scripts.normals[:, : self.layout.size(horizon)], scripts.seeds[:, : horizon + 1])

    def used(self, steps: Ints) -> Bools:
        """Which of a script's normal numbers lead up to these positions."""
        return np.asarray(np.arange(self.size) < np.asarray(self.layout.size(steps))[:, None])

    def run(self, scripts: Scripts, react: Reaction | None = None, *, real: bool = False) -> Episodes:
        """With `react`, the steps' normal numbers in `scripts` are overwritten. `real` records every signal too."""
        fast = self.compiled and not real
        share = max(_THREAD_BATCH, -(-len(scripts) // worker_count(self._workers))) if fast else _REAL_BATCH
        size, workers = self.loop.env.side_by_side(share, self._workers, compiled=fast)
        parts = [scripts[first : first + size] for first in range(0, len(scripts), size)]
        # A reaction has a state of its own, and writes into the scripts.
        workers = 1 if react or len(parts) == 1 else workers
        play = partial(_play, self.loop, self.layout, self._all_signals if real else self._signals, react, real)
        played = list(ordered_map(play, parts, workers=workers, threads=fast and self.loop.policy.thread_safe))
        shapes = [seen.shape[1:] for _, seen in played if seen is not None]
        views = [np.zeros((len(part), *shapes[0])) if seen is None else seen for part, seen in played if shapes]
        traces = Traces.concatenate([part for part, _ in played])
        return self._judge(scripts, traces, np.concatenate(views) if views else None)

    def confirm(self, script: Scripts) -> tuple[Counterexample, float] | None:
        """Runs one script in the real environment. If it fails there too: the failure and its log-likelihood."""
        episode = self.run(script, real=True)
        if not episode.failed[0]:
            return None
        played, key = self.cut(script, int(episode.traces.steps[0])), int(script.seeds[0, 0])
        choices = played.normals[0], played.seeds[0]
        failure = Counterexample(self.formula.text, int(episode.steps[0]), key, None, episode.traces, choices)
        return failure, float(episode.log_likelihood[0])

    def _judge(self, scripts: Scripts, traces: Traces, seen: Floats | None) -> Episodes:
        evaluation = self.formula.evaluate(traces)
        steps = np.where(evaluation.violated, evaluation.violation_step, traces.steps)
        positions = np.arange(scripts.horizon + 1)
        recorded, counted = positions <= traces.steps[:, None], positions <= steps[:, None]

        def dense(values: Floats) -> Floats:
            table = np.zeros(recorded.shape)
            table[recorded] = values
            return np.where(counted, table, 0.0)

        likelihoods = np.nan_to_num(traces[LOG_LIKELIHOOD])
        if LOG_PROB in traces.signals:
            likelihoods = likelihoods + np.nan_to_num(traces[LOG_PROB], neginf=-_FAR)
        distances = np.clip(self._distances(traces), -_FAR, _FAR)
        return Episodes(scripts, evaluation.violated, steps, dense(likelihoods), dense(distances), traces, seen)

    def _distances(self, traces: Traces) -> Floats:
        if self.episodic:
            whole = traces.final("distance") if self._own_distance else self.formula.robustness(traces)
            # A simulation that is cut short has no distance yet.
            return np.repeat(np.nan_to_num(whole, nan=_FAR), traces.steps + 1)
        if self._own_distance:
            return traces["distance"]
        # Each position as a trace of its own. Where the formula is about steps, the start takes the first step's.
        entries = np.arange(traces.offsets[-1])
        entries[traces.offsets[:-1]] += self.formula.first_position(traces.step_signals)
        signals = {name: traces[name][entries] for name in self.formula.signals}
        alone = Traces(signals, np.arange(len(entries) + 1), entries, np.ones(len(entries), bool))
        return self.formula.robustness(alone)

    @cached_property
    def _probe(self) -> tuple[bool, bool, bool]:
        """Whether the first seed matters, whether the later ones do, and whether the environment tells likelihoods."""
        generator = generator_for(0, "probe")
        env, horizon = self.loop.env, min(self.horizon, _PROBE_STEPS)
        watching = self.recording(
            [name for name in env.default_signals if not self.compiled or env.is_compiled([name])]
        )
        base, other = (self.cut(self.sample(generator, _PROBE_EPISODES), horizon) for _ in range(2))
        first = np.arange(horizon + 1) == 0
        mixes = [base.seeds, np.where(first, other.seeds, base.seeds), np.where(first, base.seeds, other.seeds)]
        plain, *varied = (watching.run(Scripts(base.normals, seeds)).traces for seeds in mixes)
        start, steps = (not same_traces(plain, traces) for traces in varied)
        return start, steps, LOG_PROB in plain.signals and not np.isnan(plain[LOG_PROB][plain.positions > 0]).any()


def generator_for(seed: int, stage: str) -> np.random.Generator:
    """Stages get independent streams."""
    return np.random.default_rng(episode_keys(seed, stage, np.arange(2)))


def same_traces(one: Traces, other: Traces) -> bool:
    """To the last bit, in every signal of the first."""
    return all(np.array_equal(values, other[name], equal_nan=True) for name, values in one.signals.items())


def _play(
    loop: Loop, layout: Layout, signals: Sequence[str], react: Reaction | None, real: bool, scripts: Scripts
) -> tuple[Traces, Floats | None]:
    player, keys = Player(layout, scripts, react), np.ascontiguousarray(scripts.seeds[:, 0])
    traces = run_batch(loop, keys, np.arange(len(keys)), signals, horizon=scripts.horizon, real=real, player=player)
    return traces, player.seen


def _is_invariant(formula: Formula) -> bool:
    """Whether it is `G p`, or a conjunction of such, with each `p` about one position alone."""
    graph = formula.graph
    top = graph.nodes[graph.root >> 1]
    for ref in top.operands if top.kind is Kind.AND and not graph.root & 1 else (graph.root,):
        node = graph.nodes[ref >> 1]
        always = node.kind is Kind.UNTIL and ref & 1 and (node.operands[0], node.low, node.high) == (TRUE, 0, UNBOUNDED)
        if not always or graph.nodes[node.operands[1] >> 1].condition is None:
            return False
    return not graph.totals
