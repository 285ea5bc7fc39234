"""The course of a run: check everything, then run, write and log one stage after another."""

import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from saferl.core.errors import SafeRLError
from saferl.core.progress import progress
from saferl.runner.context import Context
from saferl.runner.folder import LOG, RunFolder
from saferl.runner.options import OPTIONS
from saferl.runner.record import ExitStatus, RunRecord, StageRecord, Status
from saferl.runner.settings import Experiment
from saferl.runner.store import check_reachable, mlflow_environment, tracking_uri
from saferl.runner.tracking import Tracker


def run_pipeline(read_experiment: Callable[[], Experiment], record: RunRecord) -> None:
    """Fills `record`. However the run ends, the folder and MLflow say so and keep the finished stages."""
    folder, tracker = RunFolder(record), Tracker(record)
    with ExitStack() as cleanup:
        with _recording_faults(record, folder):
            folder.begin()
            record.experiment = read_experiment()
            context = Context(record.experiment, cleanup)
            _prepare(context, tracker)
            folder.write_summary()
            _run_stages(context, record, folder, tracker)
            record.status = Status.FINISHED
            record.exit_status = ExitStatus.VERDICT if record.failing_verdicts() else ExitStatus.COMPLETED
        for finish in (folder.finish, tracker.finish, folder.write_summary):
            with _recording_faults(record, folder):
                finish()


@contextmanager
def _recording_faults(record: RunRecord, folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        record.status, record.exit_status = Status.INTERRUPTED, ExitStatus.INTERRUPTED
    except SafeRLError as error:
        record.status, record.exit_status, record.error = Status.FAILED, ExitStatus.REFUSED, str(error)
    # A sys.exit in a user's agent or environment would otherwise end the whole sweep.
    except (Exception, SystemExit) as error:
        record.status, record.exit_status = Status.FAILED, ExitStatus.FAILED
        record.error = f"{type(error).__name__}: {error} (the traceback is in {record.folder / LOG})"
        folder.log(traceback.format_exc())


def _prepare(context: Context, tracker: Tracker) -> None:
    experiment = context.experiment
    uri = tracking_uri(experiment.run.tracking)
    context.cleanup.enter_context(mlflow_environment(uri))
    if experiment.run.tracking.enabled:
        check_reachable(uri)
    with progress("checking the set-up"):
        for group, choice in experiment.choices.items():
            if prepare := OPTIONS[group][choice.kind].for_settings(choice.settings).prepare:
                prepare(context, choice.settings)
    if experiment.run.tracking.enabled:
        with progress("opening MLflow"):
            tracker.start(uri, experiment)


def _run_stages(context: Context, record: RunRecord, folder: RunFolder, tracker: Tracker) -> None:
    for group, choice in context.experiment.choices.items():
        if (run := OPTIONS[group][choice.kind].for_settings(choice.settings).run) is None:
            continue
        started = time.perf_counter()
        with progress(group):
            result = context.results[group] = run(context, choice.settings)
            stage = record.stages[group] = StageRecord(result, time.perf_counter() - started)
            folder.write_stage(group)
            tracker.log_stage(group)
            if group == "agent":
                tracker.log_model(context.write_model)
        line = f"{group}: {result.verdict or 'done'} in {stage.seconds:.1f} s"
        print(line, file=sys.stderr)
        folder.log(f"{line}. {result.summary}")
        if result.interrupted:
            raise KeyboardInterrupt
