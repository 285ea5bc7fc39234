"""What `stress=` does."""

from dataclasses import replace

from saferl.core.result import Result
from saferl.runner.context import Context
from saferl.stress.settings import StressSettings

_HOW_TO_REPLAY = (
    "To replay a failure, repeat this run's command with its stress settings replaced by "
    "stress=replay stress.path=FOLDER/stress/counterexamples/00.json"
)


def prepare_stress(context: Context, settings: StressSettings) -> None:
    from saferl.stress.stress import check_stress

    context.require_formula(f"stress={context.experiment.choices['stress'].kind}")
    check_stress(context.env, context.spec, context.experiment.disturbance, settings)


def run_stress(context: Context, settings: StressSettings) -> Result:
    from saferl.runner.output.folder import MAX_COUNTEREXAMPLES
    from saferl.stress.stress import stress

    device = context.experiment.run.device
    result = stress(context.loop, context.spec, settings, seed=context.seed, workers=context.workers, device=device)
    # The folder writes only the first few by itself, and every failure that was asked for must have its file.
    further = list(enumerate(result.counterexamples))[MAX_COUNTEREXAMPLES:]
    files = {**result.files, **{f"counterexamples/{index:02}.json": failure.save for index, failure in further}}
    return replace(
        result, files=files, assumptions=[*result.assumptions, *[_HOW_TO_REPLAY] * bool(result.counterexamples)]
    )
