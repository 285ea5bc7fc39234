"""The risk stage: gathers episodes, and fits a model that later stages use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

from saferl.core.errors import require
from saferl.core.result import Scope
from saferl.core.traces import Traces
from saferl.envs.environment import DEPENDENT_EPISODES
from saferl.risk.features import Features
from saferl.risk.fitting import choose_features, fit
from saferl.risk.labels import HELD_OUT_EVERY, Labels, choose_event, cut_off, label, label_signals, state_signals
from saferl.risk.models import Bins, Logistic, RiskModel
from saferl.risk.settings import BinsSettings, LogisticSettings
from saferl.rollout.batch import simulated_signals
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.spec.formula import Formula

Settings: TypeAlias = BinsSettings | LogisticSettings
_USUAL_HORIZON = 20
_USUAL_STEPS = 64_000
_USUAL_EPISODES = (32, 400)


@dataclass(frozen=True, eq=False)
class Risk:
    """A model, with the episodes that it comes from."""

    model: RiskModel
    labels: Labels
    formula: Formula
    settings: Settings
    scope: Scope
    #: What makes these episodes a doubtful sample.
    notes: Sequence[str] = ()

    def bins(self) -> Bins:
        """The model or, if that is of the other kind, the default one for the same episodes."""
        return self.model if isinstance(self.model, Bins) else cast(Bins, self._default(BinsSettings()))

    def logistic(self) -> Logistic:
        return self.model if isinstance(self.model, Logistic) else cast(Logistic, self._default(LogisticSettings()))

    def refitted(self, traces: Traces) -> "Risk":
        """The same kind of model on the same features, for other episodes."""
        labels = label(traces, self.labels.event, self.formula, self.labels.horizon)
        return replace(self, model=fit(labels, self.model.features, self.settings), labels=labels)

    def _default(self, settings: Settings) -> RiskModel:
        traces = self.labels.traces
        known = state_signals(traces.signals, traces.step_signals)
        return fit(self.labels, choose_features(settings, known, self.formula), settings)


def check_risk(signals: Sequence[str], step_signals: frozenset[str], formula: Formula, settings: Settings) -> Features:
    choose_event(settings.event, formula, signals)
    return choose_features(settings, state_signals(signals, step_signals), formula)


def estimate_risk(
    loop: Loop, formula: Formula, settings: Settings, *, seed: int = 0, workers: int | None = None
) -> Risk:
    env = loop.env
    features = check_risk(env.signals, env.step_signals, formula, settings)
    needed = [*label_signals(choose_event(settings.event, formula, env.signals), formula), *features.signals]
    # Later stages fit dynamics to these episodes, so states and actions are recorded too.
    signals = [*state_signals(env.default_signals, env.step_signals), *env.action_names, *needed]
    signals += ["cost"] * ("cost" in env.signals)
    fewest, most = _USUAL_EPISODES
    episodes = settings.episodes or min(max(_USUAL_STEPS // (env.max_steps or 1000), fewest), most)
    traces = rollout(loop, episodes, seed=seed, stage="risk", signals=signals, workers=workers)
    scope = loop.scope(compiled=env.is_compiled(simulated_signals(loop, signals)))
    risk = risk_of_traces(traces, formula, replace(settings, horizon=_horizon(settings, env.max_steps)), scope)
    notes = [f"The intervals are left wide open. {DEPENDENT_EPISODES}"] * env.carries_over
    return replace(risk, labels=replace(risk.labels, independent=not env.carries_over), notes=notes)


def risk_of_traces(traces: Traces, formula: Formula, settings: Settings, scope: Scope) -> Risk:
    wanted = settings.episodes or max(len(traces), HELD_OUT_EVERY)
    require(wanted <= len(traces), f"The risk is to come from {wanted} episodes, and only {len(traces)} are recorded.")
    traces = traces if wanted == len(traces) else traces.select(range(wanted))
    features = check_risk(list(traces.signals), traces.step_signals, formula, settings)
    horizon = _horizon(settings, int(traces.steps.max()) if cut_off(traces).any() else None)
    labels = label(traces, choose_event(settings.event, formula, traces.signals), formula, horizon)
    return Risk(fit(labels, features, settings), labels, formula, settings, scope)


def _horizon(settings: Settings, limit: int | None) -> int:
    """Steps within a horizon of the time limit get no label, so the default leaves at least half an episode."""
    return settings.horizon or (_USUAL_HORIZON if limit is None else min(_USUAL_HORIZON, max(1, limit // 2)))
