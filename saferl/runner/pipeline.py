"""The course of a run: check everything, then run, write and log one stage after another."""

import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack

from saferl.core.errors import SafeRLError
from saferl.core.progress import progress
from saferl.runner.context import Context
from saferl.runner.folder import LOG, RunFolder
from saferl.runner.options import OPTIONS
from saferl.runner.record import ExitStatus, RunRecord, StageRecord, Status
from saferl.runner.settings import Experiment
from saferl.runner.store import check_reachable, mlflow_environment, tracking_uri
from saferl.runner.tracking import Tracker


def run_pipeline(read_experiment: Callable[[], Experiment], record: RunRecord) -> ExitStatus:
    """Fills `record`. However the run ends, the folder and MLflow say so and keep the finished stages."""
    folder, tracker = RunFolder(record), Tracker(record)
    with ExitStack() as cleanup:
        try:
            folder.begin()
            record.experiment = read_experiment()
            context = Context(record.experiment, cleanup)
            _prepare(context, tracker)
            folder.write_summary()
            _run_stages(context, record, folder, tracker)
            record.status = Status.FINISHED
            exit_status = ExitStatus.VERDICT if record.failing_verdicts() else ExitStatus.COMPLETED
        except KeyboardInterrupt:
            record.status, exit_status = Status.INTERRUPTED, ExitStatus.INTERRUPTED
        except SafeRLError as error:
            record.status, record.error, exit_status = Status.FAILED, str(error), ExitStatus.REFUSED
        # A sys.exit in a user's agent or environment would otherwise end the whole sweep.
        except (Exception, SystemExit) as error:
            record.status, exit_status = Status.FAILED, ExitStatus.FAILED
            record.error = f"{type(error).__name__}: {error} (the traceback is in {record.folder / LOG})"
            folder.log(traceback.format_exc())
        folder.finish()
        tracker.finish()
        folder.write_summary()
    return exit_status


def _prepare(context: Context, tracker: Tracker) -> None:
    experiment = context.experiment
    uri = tracking_uri(experiment.run.tracking)
    context.cleanup.enter_context(mlflow_environment(uri))
    if experiment.run.tracking.enabled:
        check_reachable(uri)
    with progress("checking the set-up"):
        for group, choice in experiment.choices.items():
            if prepare := OPTIONS[group][choice.kind].prepare:
                prepare(context, choice.settings)
    if experiment.run.tracking.enabled:
        with progress("opening MLflow"):
            tracker.start(uri, experiment)


def _run_stages(context: Context, record: RunRecord, folder: RunFolder, tracker: Tracker) -> None:
    for group, choice in context.experiment.choices.items():
        if (run := OPTIONS[group][choice.kind].run) is None:
            continue
        started = time.perf_counter()
        with progress(group):
            result = context.results[group] = run(context, choice.settings)
            stage = record.stages[group] = StageRecord(result, time.perf_counter() - started)
            folder.write_stage(group)
            tracker.log_stage(group)
            if group == "agent" and context.write_model:
                tracker.log_model(context.write_model)
        line = f"{group}: {result.verdict or 'done'} in {stage.seconds:.1f} s"
        print(line, file=sys.stderr)
        folder.log(f"{line}. {result.summary}")
        if result.interrupted:
            raise KeyboardInterrupt
