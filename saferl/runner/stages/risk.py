"""What `risk=` does."""

from dataclasses import replace

from saferl.core.result import Result
from saferl.risk.settings import BinsSettings, LogisticSettings
from saferl.runner.context import Context

RiskSettings = BinsSettings | LogisticSettings


def prepare_risk(context: Context, settings: RiskSettings) -> None:
    from saferl.risk.risk import check_risk

    if recording := context.recording:
        recording.require_unselected("risk")
    context.require_within_episode("risk.horizon", settings.horizon)
    source = recording.traces if recording else context.env
    check_risk(list(source.signals), source.step_signals, context.spec.formula, _with_event(context, settings))


def run_risk(context: Context, settings: RiskSettings) -> Result:
    from saferl.risk.report import describe_risk
    from saferl.risk.risk import estimate_risk, risk_of_traces

    formula, settings = context.spec.formula, _with_event(context, settings)
    if recording := context.recording:
        context.risk = replace(
            risk_of_traces(recording.traces, formula, settings, recording.scope), notes=recording.notes
        )
    else:
        context.risk = estimate_risk(context.loop, formula, settings, seed=context.seed, workers=context.workers)
    return describe_risk(context.risk)


def _with_event(context: Context, settings: RiskSettings) -> RiskSettings:
    """The formula that stands in for a missing requirement has no violations worth predicting."""
    return settings if context.experiment.has_requirement else replace(settings, event="cost")
