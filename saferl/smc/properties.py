"""Properties: from traces to one number an episode, with what is asked about it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from saferl.core.arrays import Bools, Floats
from saferl.core.errors import SafeRLError, did_you_mean, require
from saferl.core.importing import resolve
from saferl.core.traces import Traces
from saferl.smc.methods import Question
from saferl.smc.settings import (
    MAIN,
    USUAL_EPISODES,
    FixedSettings,
    PropertySettings,
    SequentialSettings,
    SmcSettings,
    ThresholdSettings,
)
from saferl.smc.tally import UNBOUNDED, UNIT, Interval
from saferl.spec.formula import Formula
from saferl.spec.parser import parse
from saferl.spec.spec import Spec

_BINOMIAL = ("violation", "satisfaction", "goal", "truncation", "unsuccessful_termination")
_SIGNALS = {
    "return": ("reward",),
    "cost": ("cost",),
    "episode_length": (),
    "goal": ("reward",),
    "truncation": ("truncated",),
    "unsuccessful_termination": ("reward", "terminated"),
}


@dataclass(frozen=True)
class Source:
    """What the episodes offer."""

    signals: Sequence[str]
    #: Those that a function gets unless it names its own.
    default_signals: Sequence[str]
    max_steps: int | None = None


@dataclass(frozen=True, eq=False)
class Property:
    name: str
    kind: str
    settings: PropertySettings
    formula: Formula
    function: Callable[..., Any] | None
    signals: tuple[str, ...]
    question: Question

    def values(self, traces: Traces) -> Floats:
        settings = self.settings
        measures: dict[str, Callable[[], Any]] = {
            "violation": lambda: ~self.formula.evaluate(traces).satisfied,
            "satisfaction": lambda: self.formula.evaluate(traces).satisfied,
            "robustness": lambda: self.formula.robustness(traces),
            "function": lambda: [self._call(traces, index) for index in range(len(traces))],
            "cost": lambda: traces.total("cost"),
            "return": lambda: _discounted(traces, settings.gamma),
            "episode_length": lambda: traces.steps,
            "goal": lambda: np.heaviside(traces.final("reward") - settings.goal_reward, 1),
            "truncation": lambda: traces.final("truncated"),
            "unsuccessful_termination": lambda: traces.final("terminated") * np.heaviside(-traces.total("reward"), 1),
        }
        return np.asarray(measures[self.kind](), np.float64)

    def known(self, traces: Traces) -> Bools:
        """Whether each value is that of the whole episode, however a record that is cut off goes on."""
        return self.formula.evaluate(traces).decided if self.kind in ("violation", "satisfaction") else traces.finished

    def _call(self, traces: Traces, index: int) -> float:
        episode = traces.episode(index)
        # Copies, since other properties read the same arrays. Step signals have no value at position 0.
        given = {name: episode[name][int(name in traces.step_signals) :].copy() for name in self.signals}
        try:
            return float(self.function(given)) if self.function else math.nan
        except Exception as error:
            raise SafeRLError(
                f"Episode {traces.episodes[index]}: {self.question.key}.function gave no number "
                f"({type(error).__name__}: {error}). It gets a dict from signal names to arrays."
            ) from error


def make_properties(spec: Spec, settings: SmcSettings, source: Source) -> tuple[Property, ...]:
    """The violation of `spec.formula`, then the others."""
    shared = Question(kappa=settings.kappa / (1 + len(settings.properties) * settings.joint), sound=settings.sound)
    main = PropertySettings(kind="violation")
    if isinstance(settings, FixedSettings):
        shared = replace(
            shared, size=settings.episodes or USUAL_EPISODES, may_stop_early=settings.max_seconds is not None
        )
        main = replace(main, method=settings.method)
    elif isinstance(settings, SequentialSettings):
        main = replace(main, epsilon=settings.epsilon, relative=settings.relative, method=settings.method)
    threshold = settings.threshold if isinstance(settings, ThresholdSettings) else None
    make = partial(_make, spec, source)
    return (
        make(MAIN, main, replace(shared, threshold=threshold)),
        *(make(name, one, replace(shared, key=f"smc.properties.{name}")) for name, one in settings.properties.items()),
    )


def _make(spec: Spec, source: Source, name: str, settings: PropertySettings, shared: Question) -> Property:
    key, kind = shared.key, settings.kind_for(name)
    try:
        formula = parse(settings.formula, spec.params, signals=source.signals) if settings.formula else spec.formula
    except SafeRLError as error:
        raise SafeRLError(f"{key}.formula: {error}") from error
    function = (
        resolve(settings.function, f"{key}.function") if isinstance(settings.function, str) else settings.function
    )
    require(function is None or callable(function), f"{key}.function: {settings.function} is not a function.")
    if function:
        signals = tuple(source.default_signals if settings.signals is None else settings.signals)
    else:
        signals = _SIGNALS.get(kind, tuple(sorted(formula.signals)))
    for signal in signals:
        advice = (
            "Set env.cost_key to the entry that holds it." if signal == "cost" else did_you_mean(signal, source.signals)
        )
        require(signal in source.signals, f"{key} needs the signal '{signal}', which the episodes lack. {advice}")
    binomial = settings.binomial or kind in _BINOMIAL
    natural = Interval(0.0, float(source.max_steps or math.inf)) if kind == "episode_length" else UNBOUNDED
    question = replace(
        shared,
        bounds=UNIT if binomial else Interval(*map(float, settings.bounds)) if settings.bounds else natural,
        binomial=binomial,
        statistic=settings.statistic,
        level=settings.level,
        tail=settings.tail,
        kappa=settings.kappa or shared.kappa,
        epsilon=settings.epsilon,
        relative=settings.relative,
        sound=shared.sound if settings.sound is None else settings.sound,
        method=settings.method,
    )
    return Property(name, kind, settings, formula, function, signals, question)


def _discounted(traces: Traces, gamma: float) -> Floats:
    if gamma == 1:
        return traces.total("reward")
    first = int("reward" in traces.step_signals)
    discounts = np.append(np.zeros(first), gamma ** np.arange(traces.steps.max() + 1.0))
    return replace(traces, signals={"reward": traces["reward"] * discounts[traces.positions]}).total("reward")
