"""What `verifier=` does, unless its model is fitted."""

from saferl.core.device import choose_device
from saferl.core.result import Result
from saferl.rollout.settings import sizes_in
from saferl.runner.context import Context
from saferl.runner.rivals import load_rivals, rivals_named
from saferl.verify.crown.settings import CrownSettings
from saferl.verify.exact.settings import ExactSettings
from saferl.verify.reach.settings import CertificateSettings, ReachSettings
from saferl.verify.settings import SamplingSettings, SmtSettings
from saferl.verify.vnnlib.settings import VnnlibSettings


def prepare_sampling(context: Context, settings: SamplingSettings) -> None:
    from saferl.verify.sampling.sampling import check_sampling

    context.require_formula("verifier=sampling")
    check_sampling(context.env, context.spec, context.experiment.disturbance, settings)
    load_rivals(context, settings.compare)


def run_sampling(context: Context, settings: SamplingSettings) -> Result:
    from saferl.verify.sampling.sampling import verify_sampling

    return verify_sampling(
        context.loop,
        context.spec,
        settings,
        seed=context.seed,
        workers=context.workers,
        others=rivals_named(context, settings.compare),
    )


def prepare_smt(context: Context, settings: SmtSettings) -> None:
    from saferl.verify.smt.smt import check_smt

    context.require_formula("verifier=smt")
    check_smt(context.env, context.spec, context.experiment.disturbance, settings)
    context.require_white_box()


def run_smt(context: Context, settings: SmtSettings) -> Result:
    from saferl.verify.smt.smt import verify_smt

    return verify_smt(context.loop, context.spec, settings, seed=context.seed, workers=context.workers)


def prepare_crown(context: Context, settings: CrownSettings) -> None:
    from saferl.verify.crown.crown import check_crown

    context.require_formula("verifier=crown")
    check_crown(context.env, context.spec, context.experiment.disturbance, settings)
    choose_device(context.experiment.run.device)
    context.require_white_box()


def run_crown(context: Context, settings: CrownSettings) -> Result:
    from saferl.verify.crown.crown import verify_crown

    device = context.experiment.run.device
    return verify_crown(context.loop, context.spec, settings, seed=context.seed, workers=context.workers, device=device)


def prepare_vnnlib(context: Context, settings: VnnlibSettings) -> None:
    from saferl.verify.vnnlib.vnnlib import check_vnnlib

    check_vnnlib(settings)
    choose_device(context.experiment.run.device)


def run_vnnlib(context: Context, settings: VnnlibSettings) -> Result:
    from saferl.verify.vnnlib.vnnlib import verify_vnnlib

    return verify_vnnlib(settings, seed=context.seed, device=context.experiment.run.device)


def prepare_exact(context: Context, settings: ExactSettings) -> None:
    from saferl.verify.exact.exact import check_exact, check_exact_loop, check_whole_model

    experiment = context.experiment
    context.require_formula("verifier=exact")
    product = check_exact(context.env, context.spec, settings)
    if context.agent:
        check_exact_loop(context.loop, product, settings)
    elif not experiment.choices["agent"].settings.deterministic or any(sizes_in(experiment.disturbance.action)):
        check_whole_model(product, settings)


def run_exact(context: Context, settings: ExactSettings) -> Result:
    from saferl.verify.exact.exact import verify_exact

    return verify_exact(context.loop, context.spec, settings, seed=context.seed, workers=context.workers)


def prepare_reach(context: Context, settings: ReachSettings | CertificateSettings) -> None:
    from saferl.verify.reach.certificate import Certificate
    from saferl.verify.reach.reach import check_reach

    user = f"verifier={context.experiment.choices['verifier'].kind}"
    context.require_formula(user)
    context.env.require_model(user)
    check_reach(context.env, context.spec, context.experiment.disturbance, settings)
    context.require_white_box()
    if isinstance(settings, CertificateSettings):
        Certificate.load(settings.path)


def run_reach(context: Context, settings: ReachSettings) -> Result:
    from saferl.verify.reach.reach import verify_reach

    return verify_reach(context.loop, context.spec, settings, seed=context.seed, workers=context.workers)


def run_certificate(context: Context, settings: CertificateSettings) -> Result:
    from saferl.verify.reach.reach import verify_certificate

    return verify_certificate(context.loop, context.spec, settings, seed=context.seed, workers=context.workers)
