"""The course of a run: check everything, then run, write and log one stage after another."""

import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from saferl.core.errors import SafeRLError, explain_system_fault
from saferl.core.progress import progress
from saferl.rollout.cluster import check_cluster, on_cluster
from saferl.runner.alternatives import prepare_choice
from saferl.runner.config.schema import parameters
from saferl.runner.context import Context
from saferl.runner.options import OPTIONS
from saferl.runner.output.evidence import contradiction
from saferl.runner.output.folder import LOG, RunFolder
from saferl.runner.output.mlflow_store import check_reachable, mlflow_environment, tracking_uri
from saferl.runner.output.record import ExitStatus, RunRecord, StageRecord, Status
from saferl.runner.output.tracking import Tracker
from saferl.runner.settings import Experiment, TrackingSettings
from saferl.runner.sweep.shared import Reuse

_CLUSTER_STAGES = ("stress", "smc")


@dataclass(frozen=True)
class Parent:
    """The sweep that a run is a job of."""

    #: With the store spelled out, since a worker has neither the user's environment nor their folder.
    tracking: TrackingSettings
    run_id: str | None
    #: For what its jobs reuse.
    shared: Path
    #: An earlier attempt at this job, which MLflow still takes for running if it was killed.
    earlier_run: str | None = None


def run_pipeline(read_experiment: Callable[[], Experiment], record: RunRecord, parent: Parent | None = None) -> None:
    """Fills `record`. However the run ends, the folder and MLflow say so and keep the finished stages."""
    folder, tracker = RunFolder(record), Tracker(record)
    with ExitStack() as cleanup:
        with recording_faults(record, folder):
            folder.begin()
            experiment = read_experiment()
            record.title, record.settings = experiment.title, parameters(experiment)
            context = Context(experiment, cleanup)
            _prepare(context, tracker, parent)
            folder.write_summary()
            _run_stages(context, record, folder, tracker, Reuse(parent.shared if parent else None, record.settings))
            if problem := contradiction(record.stages):
                record.status, record.exit_status, record.error = Status.FAILED, ExitStatus.FAILED, problem
            else:
                record.status = Status.FINISHED
                record.exit_status = ExitStatus.VERDICT if record.failing_verdicts() else ExitStatus.COMPLETED
        for finish in (folder.finish, tracker.finish, folder.write_summary):
            with recording_faults(record, folder):
                finish()


@contextmanager
def recording_faults(record: RunRecord, folder: RunFolder) -> Iterator[None]:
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
        if isinstance(error, OSError | MemoryError):
            record.error = explain_system_fault(error)
        # The folder itself may be what failed.
        with suppress(OSError):
            folder.log(traceback.format_exc())


def _prepare(context: Context, tracker: Tracker, parent: Parent | None) -> None:
    experiment = context.experiment
    tracking = parent.tracking if parent else experiment.run.tracking
    uri = tracking_uri(tracking)
    context.cleanup.enter_context(mlflow_environment(uri))
    if tracking.enabled and not parent:
        check_reachable(uri)
    if experiment.run.cluster:
        check_cluster(experiment.run.cluster)
    with progress("checking the set-up"):
        for group in experiment.choices:
            prepare_choice(context, group)
    with progress("opening MLflow"):
        if parent and parent.run_id:
            tracker.join(tracking, parent.run_id, parent.earlier_run)
        elif tracking.enabled:
            tracker.start(tracking)


def _run_stages(context: Context, record: RunRecord, folder: RunFolder, tracker: Tracker, reuse: Reuse) -> None:
    for group, choice in context.experiment.choices.items():
        if (run := OPTIONS[group][choice.kind].for_settings(choice.settings).run) is None:
            continue
        started = time.perf_counter()
        with progress(group):
            address = context.experiment.run.cluster if group in _CLUSTER_STAGES else None
            with reuse.rollouts(group), on_cluster(address) if address else nullcontext():
                result = context.results[group] = run(context, choice.settings)
            stage = record.stages[group] = StageRecord(result, time.perf_counter() - started)
            folder.write_stage(group, reuse)
            tracker.log_stage(group)
            if group == "agent":
                tracker.log_model(partial(reuse.write, group, None, context.write_model))
        line = f"{group}: {result.verdict or 'done'} in {stage.seconds:.1f} s"
        if record.place is None:
            print(line, file=sys.stderr)
        folder.log(f"{line}. {result.summary}")
        if result.interrupted:
            raise KeyboardInterrupt
