"""The monitoring stage: on episodes of a loop, or on recorded traces."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from saferl.core.counterexample import Counterexample
from saferl.core.errors import require
from saferl.core.progress import progress
from saferl.core.random import episode_keys
from saferl.core.result import Result, Scope, Verdict
from saferl.core.shield import INTERVENED
from saferl.core.trace_file import save_traces
from saferl.core.traces import Traces
from saferl.envs.environment import DEPENDENT_EPISODES, Environment
from saferl.monitor import plots, report
from saferl.monitor.comparison_plots import return_against_cost
from saferl.monitor.findings import MAIN, MAX_TRACE_BYTES, SUMS, Findings, Sample, examine
from saferl.monitor.settings import MonitorSettings
from saferl.rollout.agreement import check_agreement
from saferl.rollout.batch import simulated_signals
from saferl.rollout.engine import stream
from saferl.rollout.loop import Loop
from saferl.rollout.replay import confirm, confirm_actions
from saferl.spec.spec import Spec

STAGE = "monitor"
_TRIES_A_COUNTEREXAMPLE = 4
_DEFAULTS = MonitorSettings()
_NO_PROOF = "Sampling proves nothing about other episodes"


def check_monitor(env: Environment, spec: Spec) -> None:
    env.check_signals(spec.signals)


def monitor(
    loop: Loop, spec: Spec, settings: MonitorSettings = _DEFAULTS, *, seed: int = 0, workers: int | None = None
) -> Result:
    """Run episodes and judge each by every formula of the spec."""
    check_monitor(loop.env, spec)
    signals = _recorded_signals(loop.env, spec) + [INTERVENED] * (loop.shield is not None)
    if compiled := loop.env.is_compiled(simulated_signals(loop, signals)):
        check_agreement(loop)
    findings, sample = _run(loop, spec, settings, signals, seed, workers)
    findings = findings.dependent() if loop.env.carries_over else findings
    result = _describe(findings, sample, spec, settings, loop.scope(compiled=compiled))
    counterexamples = _confirmed(loop, spec, findings, settings.counterexamples, seed)
    counterexamples = counterexamples or _confirmed_by_actions(loop, spec, sample, settings.counterexamples, seed)
    seen = bool(findings.outcomes[MAIN].violated.any())
    if counterexamples:
        ending = "A violation was replayed in the real environment."
    elif seen and not compiled:
        ending = (
            "They happened in the real environment, but none came again in a replay: the environment depends on more "
            "than its seed."
        )
    elif seen:
        ending = (
            "None of the violations tried came again in the real environment. Check the model, or raise "
            "monitor.counterexamples to try more."
        )
    else:
        ending = f"{_NO_PROOF}: choose a verifier for a proof, or smc for a statistical guarantee."
    if loop.env.carries_over:
        ending += f" The interval is left wide open. {DEPENDENT_EPISODES}"
    return replace(
        result,
        summary=f"{result.summary} {ending}",
        verdict=Verdict.VIOLATED if counterexamples or (seen and not compiled) else Verdict.UNKNOWN,
        counterexamples=counterexamples,
    )


def monitor_traces(traces: Traces, spec: Spec, scope: Scope, settings: MonitorSettings = _DEFAULTS) -> Result:
    """Judge recorded episodes. A violation among them has really happened, so it needs no replay."""
    require(len(traces) > 0, "There are no episodes to monitor.")
    findings, sample = examine(spec, settings.max_traces, traces)
    result = _describe(findings, sample, spec, settings, scope)
    if findings.outcomes[MAIN].violated.any():
        return replace(result, verdict=Verdict.VIOLATED)
    return replace(result, summary=f"{result.summary} {_NO_PROOF}.", verdict=Verdict.UNKNOWN)


def _recorded_signals(env: Environment, spec: Spec) -> list[str]:
    needed = [*sorted(spec.signals), *(name for name in SUMS.values() if name in env.signals)]
    return list(dict.fromkeys([*env.signals_beside(needed), *needed]))


def _run(
    loop: Loop, spec: Spec, settings: MonitorSettings, signals: Sequence[str], seed: int, workers: int | None
) -> tuple[Findings, Sample]:
    summarise = partial(examine, spec, settings.max_traces)
    parts, samples = [], list[Sample]()
    with progress(f"{STAGE}: episodes", settings.episodes) as advance:
        for findings, sample in stream(
            loop, summarise, stop=settings.episodes, seed=seed, stage=STAGE, signals=signals, workers=workers
        ):
            parts.append(findings)
            samples = [samples[0].followed_by(sample).thinned(settings.max_traces) if samples else sample]
            advance(len(findings.columns["episode"]))
    return Findings.concatenate(parts), samples[0]


def _confirmed(loop: Loop, spec: Spec, findings: Findings, count: int, seed: int) -> list[Counterexample]:
    episodes = findings.columns["episode"][findings.outcomes[MAIN].violated][: count * _TRIES_A_COUNTEREXAMPLE]
    keys = episode_keys(seed, STAGE, episodes).tolist()
    replays = (confirm(loop, spec.formula, key, episode=episode) for key, episode in zip(keys, episodes, strict=True))
    return list(islice(filter(None, replays), count))


def _confirmed_by_actions(loop: Loop, spec: Spec, sample: Sample, count: int, seed: int) -> list[Counterexample]:
    if not set(loop.env.action_names) <= sample.traces.signals.keys():
        return []
    places = np.flatnonzero(sample.violated)[: count * _TRIES_A_COUNTEREXAMPLE]
    keys = episode_keys(seed, STAGE, sample.traces.episodes[places]).tolist()
    replays = (
        confirm_actions(loop, spec.formula, key, sample.traces.select([place]))
        for key, place in zip(keys, places, strict=True)
    )
    return list(islice(filter(None, replays), count))


def _describe(findings: Findings, sample: Sample, spec: Spec, settings: MonitorSettings, scope: Scope) -> Result:
    saved = sample.traces.select(sample.worst(settings.max_traces))
    episodes = len(findings.columns["episode"])
    assumptions = ["The interval is Clopper-Pearson's. It takes the episodes to be independent and alike."]
    if len(saved) < episodes:
        limit = "monitor.max_traces" if len(saved) == settings.max_traces else f"{MAX_TRACE_BYTES >> 20} MiB"
        assumptions.append(
            f"The traces of {len(saved):,} of {episodes:,} episodes are saved, violating ones first (the limit is "
            f"{limit}). They are no random sample: take rates from the table of episodes."
        )
    tables = report.tables(findings, spec)
    scatter = {"return_cost": partial(return_against_cost, tables["episodes"])} if "return" in findings.columns else {}
    return Result(
        " ".join([report.rate_sentence(findings), *_missing_means(findings)]),
        scope=scope,
        metrics=report.metrics(findings),
        tables=tables,
        figures={
            "trajectories": partial(plots.trajectories, spec.formula, sample.traces.select(sample.shown()), episodes),
            "rates": partial(plots.rates, spec, findings.outcomes),
            "violations": partial(plots.violations, spec, findings.outcomes),
            **scatter,
        },
        files={"traces.parquet": partial(save_traces, saved)} if len(saved) else {},
        assumptions=assumptions,
    )


def _missing_means(findings: Findings) -> list[str]:
    return [
        f"There is no {column}_mean: the {signal} is NaN, infinite or absent in {count:,} episodes."
        for column, signal in SUMS.items()
        if column in findings.columns and (count := np.sum(~np.isfinite(findings.columns[column])))
    ]
