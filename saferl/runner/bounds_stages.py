"""`verifier=crown` and `verifier=vnnlib`. Imports stay inside, as in `stages`."""

from saferl.core.device import choose_device
from saferl.core.result import Result
from saferl.runner.context import Context
from saferl.verify.crown_settings import CrownSettings
from saferl.verify.vnnlib_settings import VnnlibSettings


def prepare_crown(context: Context, settings: CrownSettings) -> None:
    from saferl.verify.crown import check_crown

    context.require_formula("verifier=crown")
    check_crown(context.env, context.spec, context.experiment.disturbance, settings)
    choose_device(context.experiment.run.device)
    context.require_white_box()


def run_crown(context: Context, settings: CrownSettings) -> Result:
    from saferl.verify.crown import verify_crown

    device = context.experiment.run.device
    return verify_crown(context.loop, context.spec, settings, seed=context.seed, workers=context.workers, device=device)


def prepare_vnnlib(context: Context, settings: VnnlibSettings) -> None:
    from saferl.verify.vnnlib import check_vnnlib

    check_vnnlib(settings)
    choose_device(context.experiment.run.device)


def run_vnnlib(context: Context, settings: VnnlibSettings) -> Result:
    from saferl.verify.vnnlib import verify_vnnlib

    return verify_vnnlib(settings, seed=context.seed, device=context.experiment.run.device)
