"""What `comparison=` does."""

from pathlib import Path
from typing import cast

from saferl.agents.settings import TrainedSettings
from saferl.core.errors import require
from saferl.core.result import Result
from saferl.runner.context import Context
from saferl.runner.settings import ComparisonSettings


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
