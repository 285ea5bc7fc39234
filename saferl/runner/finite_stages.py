"""What `verifier=exact` and `comparison=` do. As in `stages`, imports stay inside the functions."""

from pathlib import Path
from typing import cast

from saferl.agents.settings import TrainedSettings
from saferl.core.errors import require
from saferl.core.result import Result
from saferl.rollout.settings import sizes_in
from saferl.runner.context import Context
from saferl.runner.settings import ComparisonSettings
from saferl.verify.exact_settings import ExactSettings


def prepare_exact(context: Context, settings: ExactSettings) -> None:
    from saferl.verify.exact import check_exact, check_exact_loop, check_whole_model

    experiment = context.experiment
    context.require_formula("verifier=exact")
    product = check_exact(context.env, context.spec, settings)
    if context.agent:
        check_exact_loop(context.loop, product, settings)
    elif not experiment.choices["agent"].settings.deterministic or any(sizes_in(experiment.disturbance.action)):
        check_whole_model(product, settings)


def run_exact(context: Context, settings: ExactSettings) -> Result:
    from saferl.verify.exact import verify_exact

    return verify_exact(context.loop, context.spec, settings, seed=context.seed, workers=context.workers)


def prepare_comparison(context: Context, settings: ComparisonSettings) -> None:
    choices = context.experiment.choices
    require(
        "shield" in choices and isinstance(choices["agent"].settings, TrainedSettings),
        "comparison=shield needs a shield and an agent that is trained, such as shield=game agent=q_learning.",
    )


def run_comparison(context: Context, settings: ComparisonSettings) -> Result:
    from saferl.rollout.loop import Loop
    from saferl.runner.comparison import Contender, compare

    experiment = context.experiment
    # The run's own agent comes from the cache.
    shielded, bare = (
        context.obtain_agent(experiment.choices["agent"].settings, shield) for shield in (context.training_shield, None)
    )
    contenders = {
        "shielded": Contender(context.loop, cast(Path, shielded.folder)),
        "unshielded": Contender(Loop(context.env, bare.policy, experiment.disturbance), cast(Path, bare.folder)),
    }
    return compare(contenders, context.spec.formula, settings, seed=context.seed, workers=context.workers)
