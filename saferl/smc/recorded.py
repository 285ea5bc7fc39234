"""Statistical model checking of recorded traces."""

import math
from dataclasses import replace

import numpy as np

from saferl.core.arrays import Floats
from saferl.core.errors import SafeRLError, require
from saferl.core.result import Result, Scope
from saferl.core.traces import Traces
from saferl.smc.properties import Property, Source, make_properties
from saferl.smc.report import Finding, make_result, samples_table
from saferl.smc.settings import FixedSettings, SmcSettings
from saferl.smc.tracker import Look, SampleError, Tracker
from saferl.spec.spec import Spec

_INDEPENDENCE = (
    "The recorded episodes are independent and come from one distribution: the agent did not learn or change while "
    "they were recorded, and neither their number nor their selection depended on how they went."
)


def check_smc_traces(traces: Traces, spec: Spec, settings: SmcSettings) -> None:
    for one in _properties(traces, spec, settings):
        Tracker.start(one.name, one.question)


def smc_traces(traces: Traces, spec: Spec, settings: SmcSettings, scope: Scope | None = None) -> Result:
    """On all the traces, or on the first `settings.episodes`."""
    properties = _properties(traces, spec, settings)
    if (size := properties[0].question.size or len(traces)) < len(traces):
        traces = traces.select(range(size))
    findings, samples = zip(*(_examine(one, traces) for one in properties), strict=True)
    result = make_result(findings, settings, scope, "")
    assumptions = [_INDEPENDENCE, *result.assumptions[1:]]
    if any(finding.inconclusive for finding in findings):
        assumptions.append(
            "An inconclusive episode was cut off before its value was settled. The lower limit gives it the smallest "
            "possible value, the upper limit the largest, and the estimate lies midway between the two readings."
        )
    tables = dict(result.tables)
    if settings.keep_samples:
        tables["samples"] = samples_table(traces.episodes, [one.name for one in properties], np.array(samples))
    return replace(result, tables=tables, assumptions=assumptions)


def _properties(traces: Traces, spec: Spec, settings: SmcSettings) -> tuple[Property, ...]:
    if not isinstance(settings, FixedSettings):
        raise SafeRLError("A recording has a fixed number of episodes. Use smc=fixed.")
    require(settings.resume is None, "smc.resume needs an environment that can give more episodes, not a recording.")
    size = settings.episodes or len(traces)
    require(
        size <= len(traces), f"smc.episodes is {size}, but only {len(traces)} are recorded. Leave it out to use all."
    )
    names = tuple(traces.signals)
    return make_properties(spec, replace(settings, episodes=size, max_seconds=None), Source(names, names))


def _examine(one: Property, traces: Traces) -> tuple[Finding, Floats]:
    """Dropping episodes that were cut off would favour short ones, so each is read in both extreme ways."""
    key, bounds, known = one.question.key, one.question.bounds, one.known(traces)
    require(
        bool(known.all()) or math.isfinite(bounds.half_width),
        f"{key}: episode {traces.episodes[known.argmin()]} is cut off, so its value is unknown. Set {key}.bounds to "
        "the smallest and largest value that an episode can give, or env.finished=true if every episode is complete.",
    )
    values = np.full(len(traces), np.nan)
    if known.any():
        values[known] = one.values(traces if known.all() else traces.select(np.flatnonzero(known)))
    start = Tracker.start(one.name, one.question)
    try:
        low = start.fed(np.where(known, values, bounds.lower))
    except SampleError as error:
        raise SampleError(int(traces.episodes[error.episode]), error.problem) from None
    high = low if known.all() else start.fed(np.where(known, values, bounds.upper))
    # Without an epsilon both readings are looked at after the same episodes; with one, only the last is sure to match.
    highs = {look.episodes: look for look in high.state.looks}
    looks = [_both(look, highs[look.episodes]) for look in low.state.looks if look.episodes in highs]
    finding = replace(Finding.of(low, True), looks=looks, inconclusive=int((~known).sum()))
    return replace(finding, converged=low.shortfall(looks[-1]) <= 1 or one.question.epsilon is None), values


def _both(low: Look, high: Look) -> Look:
    return low._replace(estimate=(low.estimate + high.estimate) / 2, upper=high.upper)
