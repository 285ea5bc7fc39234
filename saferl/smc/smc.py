"""Statistical model checking of a loop."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from saferl.core.arrays import Floats, Ints
from saferl.core.errors import require
from saferl.core.progress import progress
from saferl.core.result import Result
from saferl.core.shield import INTERVENED
from saferl.core.trace_file import save_traces
from saferl.core.traces import Traces
from saferl.envs.environment import DEPENDENT_EPISODES, Environment
from saferl.rollout.agreement import check_agreement
from saferl.rollout.batch import simulated_signals
from saferl.rollout.engine import stream
from saferl.rollout.loop import Loop
from saferl.smc import checkpoint
from saferl.smc.properties import Property, Source, make_properties
from saferl.smc.report import Finding, make_result, samples_table
from saferl.smc.settings import OpenEndedSettings, SmcSettings
from saferl.smc.tracker import Tracker, feed_all
from saferl.spec.spec import Spec

_INTERRUPT = "an interrupt"


def check_smc(env: Environment, spec: Spec, settings: SmcSettings) -> None:
    """Refuses what can be refused without an agent."""
    trackers = _start(_properties(env, spec, settings))
    if settings.resume:
        checkpoint.resumed(settings.resume, trackers, None)


def smc(
    loop: Loop, spec: Spec, settings: SmcSettings, *, seed: int = 0, workers: int | None = None, subject: str = ""
) -> Result:
    """At a limit or on Ctrl-C it returns what is known so far.

    A resume is refused if `subject` differs: text that tells agents apart, such as a digest of their files.
    """
    properties = _properties(loop.env, spec, settings)
    studied = cache(partial(checkpoint.identity, loop, spec, properties, seed, subject))
    trackers = _start(properties)
    if settings.resume:
        trackers = checkpoint.resumed(settings.resume, trackers, studied())
    signals = [signal for one in properties for signal in one.signals]
    signals += loop.env.default_signals if settings.keep_traces else ()
    if compiled := loop.env.is_compiled(simulated_signals(loop, signals)):
        check_agreement(loop)
    run = _Run(trackers, settings)
    ending = run.follow(
        partial(
            stream,
            loop,
            _Measure(properties, settings.keep_traces),
            seed=seed,
            stage="smc",
            signals=signals,
            workers=workers,
        )
    )

    findings = [Finding.of(one, run.finished) for one in run.trackers]
    result = make_result(findings, settings, loop.scope(compiled=compiled), ending)
    files: dict[str, Callable[[Path], object]] = {
        checkpoint.FILE: lambda path: checkpoint.save(run.trackers, studied(), path)
    }
    if run.traces:
        files["traces.parquet"] = partial(save_traces, Traces.concatenate(run.traces))
    tables = dict(result.tables)
    if run.samples:
        episodes = np.arange(run.first, run.first + sum(part.shape[1] for part in run.samples))
        tables["samples"] = samples_table(episodes, [one.name for one in properties], np.hstack(run.samples))
    metrics = {**result.metrics, "total_episodes": run.end, "steps": run.steps}
    return replace(result, metrics=metrics, tables=tables, files=files, interrupted=ending == _INTERRUPT)


def _properties(env: Environment, spec: Spec, settings: SmcSettings) -> tuple[Property, ...]:
    require(not env.carries_over, f"smc cannot give an interval for {env.name}. {DEPENDENT_EPISODES}")
    return make_properties(spec, settings, Source((*env.signals, INTERVENED), env.default_signals, env.max_steps))


def _start(properties: Sequence[Property]) -> tuple[Tracker, ...]:
    return tuple(Tracker.start(one.name, one.question) for one in properties)


@dataclass(frozen=True, eq=False)
class _Measured:
    first: int
    #: Shape (properties, episodes).
    values: Floats
    steps: Ints
    kept: Traces | None


@dataclass(frozen=True, eq=False)
class _Measure:
    """Runs in the workers, so that only a few numbers an episode travel back."""

    properties: Sequence[Property]
    keep: int

    def __call__(self, traces: Traces) -> _Measured:
        kept = np.flatnonzero(traces.episodes < self.keep)
        values = np.array([one.values(traces) for one in self.properties])
        return _Measured(int(traces.episodes[0]), values, traces.steps, traces.select(kept) if len(kept) else None)


class _Run:
    def __init__(self, trackers: tuple[Tracker, ...], settings: SmcSettings) -> None:
        self.trackers, self._settings = trackers, settings
        self.first = min((one.count for one in trackers if not one.done), default=self.end)
        #: Of the episodes that this run used, without those before a resume.
        self.steps = 0
        self.samples: list[Floats] = []
        self.traces: list[Traces] = []

    @property
    def finished(self) -> bool:
        return all(one.done for one in self.trackers if one.has_goal)

    @property
    def end(self) -> int:
        return max(one.count for one in self.trackers)

    def follow(self, episodes: Callable[..., Generator[_Measured, None, None]]) -> str:
        """Returns what ended the run early, or nothing."""
        settings, began = self._settings, time.monotonic()
        size = self.trackers[0].question.size
        stop = settings.max_episodes if isinstance(settings, OpenEndedSettings) else size
        if self.finished:
            return ""
        try:
            with closing(episodes(first=self.first, stop=stop)) as batches, progress("smc: episodes", size) as advance:
                advance(self.first)
                for batch in batches:
                    self._take(batch)
                    advance(len(batch.steps))
                    if self.finished:
                        return ""
                    if settings.max_seconds is not None and time.monotonic() - began >= settings.max_seconds:
                        return f"smc.max_seconds={settings.max_seconds:g}"
        except KeyboardInterrupt:
            return "" if self.finished else _INTERRUPT
        return f"smc.max_episodes={stop}"

    def _take(self, batch: _Measured) -> None:
        self.trackers = feed_all(self.trackers, batch.first, batch.values)
        used = self.end - batch.first
        self.steps += int(batch.steps[:used].sum())
        if self._settings.keep_samples:
            self.samples.append(batch.values[:, :used])
        if batch.kept is not None:
            self.traces.append(batch.kept.select(range(min(used, len(batch.kept)))))
