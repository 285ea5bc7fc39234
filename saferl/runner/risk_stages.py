"""The `risk` group, and the verifiers of fitted models that build on it. Imports stay inside, as in `stages`."""

from dataclasses import replace

from saferl.core.result import Result
from saferl.risk.settings import BinsSettings, LogisticSettings
from saferl.runner.context import Context
from saferl.verify.fitted_settings import FittedCrownSettings, FittedSmtSettings
from saferl.verify.markov_settings import MarkovSettings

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


def prepare_markov(context: Context, settings: MarkovSettings) -> None:
    _check_default_risk(context, BinsSettings())


def run_markov(context: Context, settings: MarkovSettings) -> Result:
    from saferl.verify.markov import verify_markov

    return verify_markov(context.risk, settings)


def prepare_fitted_smt(context: Context, settings: FittedSmtSettings) -> None:
    from saferl.risk.risk import check_risk
    from saferl.verify.fitted_boxes import check_center

    chosen = context.experiment.choices["risk"].settings
    logistic = chosen if isinstance(chosen, LogisticSettings) else LogisticSettings(event=chosen.event)
    env = context.env
    context.require_within_episode("verifier.horizon", settings.horizon)
    check_center(settings, check_risk(env.signals, env.step_signals, context.spec.formula, logistic).texts)


def run_fitted_smt(context: Context, settings: FittedSmtSettings) -> Result:
    from saferl.verify.fitted_smt import verify_fitted_smt

    return verify_fitted_smt(context.risk, settings)


def prepare_fitted_crown(context: Context, settings: FittedCrownSettings) -> None:
    from saferl.core.device import choose_device
    from saferl.verify.fitted_crown import check_fitted_crown

    context.require_white_box()
    context.require_within_episode("verifier.horizon", settings.horizon)
    _check_default_risk(context, LogisticSettings())
    check_fitted_crown(context.env, context.experiment.disturbance, settings)
    choose_device(context.experiment.run.device)


def run_fitted_crown(context: Context, settings: FittedCrownSettings) -> Result:
    from saferl.verify.fitted_crown import verify_fitted_crown

    return verify_fitted_crown(context.loop, context.risk, settings, device=context.experiment.run.device)


def _check_default_risk(context: Context, needed: RiskSettings) -> None:
    """A verifier that gets the other kind of risk model fits its own kind, with default features."""
    chosen = context.experiment.choices["risk"].settings
    if not isinstance(chosen, type(needed)):
        prepare_risk(context, replace(needed, event=chosen.event))


def _with_event(context: Context, settings: RiskSettings) -> RiskSettings:
    """The formula that stands in for a missing requirement has no violations worth predicting."""
    return settings if context.experiment.has_requirement else replace(settings, event="cost")
