"""What `verifier=reach` and `verifier=certificate` do."""

from saferl.core.result import Result
from saferl.runner.context import Context
from saferl.verify.reach_settings import CertificateSettings, ReachSettings


def prepare_reach(context: Context, settings: ReachSettings | CertificateSettings) -> None:
    from saferl.verify.certificate import Certificate
    from saferl.verify.reach import check_reach

    user = f"verifier={context.experiment.choices['verifier'].kind}"
    context.require_formula(user)
    context.env.require_model(user)
    check_reach(context.env, context.spec, context.experiment.disturbance, settings)
    context.require_white_box()
    if isinstance(settings, CertificateSettings):
        Certificate.load(settings.path)


def run_reach(context: Context, settings: ReachSettings) -> Result:
    from saferl.verify.reach import verify_reach

    return verify_reach(context.loop, context.spec, settings, seed=context.seed, workers=context.workers)


def run_certificate(context: Context, settings: CertificateSettings) -> Result:
    from saferl.verify.reach import verify_certificate

    return verify_certificate(context.loop, context.spec, settings, seed=context.seed, workers=context.workers)
