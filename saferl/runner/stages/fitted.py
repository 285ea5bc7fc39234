"""The verifiers of models that are fitted to the episodes of the risk stage."""

from dataclasses import replace

from saferl.core.result import Result
from saferl.risk.settings import BinsSettings, LogisticSettings
from saferl.runner.context import Context
from saferl.runner.stages.risk import RiskSettings, prepare_risk
from saferl.verify.fitted.settings import FittedCrownSettings, FittedSmtSettings
from saferl.verify.markov.settings import MarkovSettings


def prepare_markov(context: Context, settings: MarkovSettings) -> None:
    _check_default_risk(context, BinsSettings())


def run_markov(context: Context, settings: MarkovSettings) -> Result:
    from saferl.verify.markov.markov import verify_markov

    return verify_markov(context.risk, settings)


def prepare_fitted_smt(context: Context, settings: FittedSmtSettings) -> None:
    from saferl.risk.risk import check_risk
    from saferl.verify.fitted.boxes import check_center

    chosen = context.experiment.choices["risk"].settings
    logistic = chosen if isinstance(chosen, LogisticSettings) else LogisticSettings(event=chosen.event)
    env = context.env
    context.require_within_episode("verifier.horizon", settings.horizon)
    check_center(settings, check_risk(env.signals, env.step_signals, context.spec.formula, logistic).texts)


def run_fitted_smt(context: Context, settings: FittedSmtSettings) -> Result:
    from saferl.verify.fitted.smt import verify_fitted_smt

    return verify_fitted_smt(context.risk, settings)


def prepare_fitted_crown(context: Context, settings: FittedCrownSettings) -> None:
    from saferl.core.device import choose_device
    from saferl.verify.fitted.crown import check_fitted_crown

    context.require_white_box()
    context.require_within_episode("verifier.horizon", settings.horizon)
    _check_default_risk(context, LogisticSettings())
    check_fitted_crown(context.env, context.experiment.disturbance, settings)
    choose_device(context.experiment.run.device)


def run_fitted_crown(context: Context, settings: FittedCrownSettings) -> Result:
    from saferl.verify.fitted.crown import verify_fitted_crown

    return verify_fitted_crown(context.loop, context.risk, settings, device=context.experiment.run.device)


def _check_default_risk(context: Context, needed: RiskSettings) -> None:
    """A verifier that gets the other kind of risk model fits its own kind, with default features."""
    chosen = context.experiment.choices["risk"].settings
    if not isinstance(chosen, type(needed)):
        prepare_risk(context, replace(needed, event=chosen.event))
