"""A sweep or a safety case: a parent run, whose jobs Hydra's launcher runs wherever it is set to."""

import glob
import re
import shutil
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from filelock import FileLock, Timeout
from hydra._internal.hydra import Hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import env_override
from omegaconf import DictConfig, OmegaConf

from saferl.core.digest import digest
from saferl.core.errors import SafeRLError, require
from saferl.runner.config.composition import explaining_faults
from saferl.runner.config.overrides import quoted
from saferl.runner.config.validation import to_tracking
from saferl.runner.job import Sweep, command_of, run_sweep_job, sigterm_as_interrupt
from saferl.runner.output.closing import print_closing, print_sweep
from saferl.runner.output.folder import LOCK, RunFolder
from saferl.runner.output.mlflow_store import check_reachable, mlflow_environment, tracking_uri
from saferl.runner.output.record import ExitStatus, Family, RunRecord, Status
from saferl.runner.output.saved import load_jobs, load_record, try_record
from saferl.runner.output.tracking import Tracker, upload
from saferl.runner.pipeline import Parent, recording_faults
from saferl.runner.settings import TrackingSettings
from saferl.runner.sweep.safety_case import case_jobs, gather_case, launch_case
from saferl.runner.sweep.tables import gather_sweep

_SHARED = ".shared"
Launch = Callable[[Callable[[DictConfig], Path], Sequence[str]], object]


def run_sweep(
    hydra: Hydra, name: str, config: DictConfig, overrides: Sequence[str], flags: Sequence[str]
) -> ExitStatus:
    """`config` is composed without the swept keys."""
    params = [f"{key}={values}" for key, values in (config.hydra.sweeper.get("params") or {}).items()]
    parsed = OverridesParser.create(hydra.config_loader).parse_overrides([*params, *overrides])
    swept = {one.key_or_group: one.is_sweep_override() for one in parsed}
    axes = [key for key, is_swept in swept.items() if is_swept]
    require(not config.get("safety_case"), "A safety case is about one agent, so it cannot be swept. Leave out -m.")
    require(
        not any(axis.startswith("tracking.") for axis in axes),
        "The jobs of a sweep are children of one MLflow run, so tracking.* cannot be swept.",
    )

    def launch(job: Callable[[DictConfig], Path], placement: Sequence[str]) -> None:
        hydra.multirun(name, job, [*overrides, *placement])

    family = Family(uuid.uuid4().hex, _key([*flags, *overrides]), axes)
    title = f"sweep over {', '.join(axes) or 'nothing'}"
    record = RunRecord(Path(), command_of(["-m", *flags], overrides), title, family=family)
    return _conduct(record, config, config.hydra.sweep, flags, launch)


def run_case(hydra: Hydra, name: str, config: DictConfig, overrides: Sequence[str], flags: Sequence[str]) -> ExitStatus:
    groups, jobs = case_jobs(config, overrides)
    family = Family(uuid.uuid4().hex, _key([*flags, *overrides]), groups, is_case=True, fail_on=config.fail_on)
    record = RunRecord(Path(), command_of(flags, overrides), "safety case", family=family)
    return _conduct(record, config, config.hydra.run, flags, partial(launch_case, hydra, name, overrides, jobs))


def report_again(folder: Path) -> ExitStatus:
    """Makes the tables, figures and report of a sweep from its jobs' folders."""
    record = load_record(folder.resolve())
    require(record.family is not None, f"{folder} holds a single run, whose report is final. Name a sweep's folder.")
    jobs = _gather(record)
    RunFolder(record).finish(jobs)
    _print(record, jobs)
    return ExitStatus.COMPLETED


def upload_folder(folder: Path, tracking: TrackingSettings) -> ExitStatus:
    """Sends a run, or a sweep with its jobs, to MLflow. A run that the store knows is completed, not repeated."""
    record, uri = load_record(folder.resolve()), tracking_uri(tracking)
    with mlflow_environment(uri):
        check_reachable(uri)
        upload(record, tracking)
        for job in load_jobs(record):
            if job.status != Status.INAPPLICABLE:
                upload(job, tracking, record.mlflow_run_id)
    print(f"MLflow: {record.mlflow_hint}")
    return ExitStatus.COMPLETED


def _conduct(
    record: RunRecord, config: DictConfig, place: DictConfig, flags: Sequence[str], launch: Launch
) -> ExitStatus:
    tracking = to_tracking(config)
    tracking = replace(tracking, uri=(uri := tracking_uri(tracking)))
    with ExitStack() as cleanup:
        cleanup.enter_context(mlflow_environment(uri))
        cleanup.enter_context(sigterm_as_interrupt())
        if tracking.enabled:
            check_reachable(uri)
        record = _claim(record, place, cleanup)
        folder, tracker, jobs = RunFolder(record), Tracker(record), list[RunRecord]()
        with recording_faults(record, folder):
            if tracking.enabled:
                tracker.start(tracking)
            folder.write_summary()
            parent = Parent(tracking, record.mlflow_run_id, record.folder / _SHARED)
            sweep = Sweep(cast(Family, record.family), parent, Path.cwd(), flags)
            with explaining_faults(), env_override({"RAY_USAGE_STATS_ENABLED": "0"}):
                launch(partial(run_sweep_job, sweep=sweep), _placement(record.folder, config))
            record.status, record.exit_status = Status.FINISHED, ExitStatus.COMPLETED
        with recording_faults(record, folder):
            jobs = _gather(record)
        with recording_faults(record, folder):
            folder.finish(jobs)
            _log(record, jobs, tracker, tracking)
        folder.write_summary()
        shutil.rmtree(record.folder / _SHARED, ignore_errors=True)
    _print(record, jobs)
    return record.exit_status


def _key(arguments: Sequence[str]) -> str:
    """The same for a command that differs only in where its jobs run."""
    kept = [one for one in arguments if not re.match(r"\+*(hydra[./]launcher|workers=|cluster=)", one)]
    return digest(kept)[:24]


def _claim(new: RunRecord, place: DictConfig, cleanup: ExitStack) -> RunRecord:
    """The last sweep of this command if it was cut short and nobody works on it; otherwise `new`, in its folder."""
    template = cast(dict[str, str], OmegaConf.to_container(place))["dir"]
    pattern = "*".join(glob.escape(part) for part in re.split(r"\$\{[^}]*\}", str(template)))
    records = filter(None, (try_record(Path(one).resolve()) for one in sorted(glob.glob(pattern), reverse=True)))  # noqa: PTH207
    last = next((one for one in records if one.family and new.family and one.family.key == new.family.key), None)
    if last and not cast(Family, last.family).complete:
        with suppress(Timeout):
            cleanup.enter_context(FileLock(last.folder / LOCK, blocking=False))
            print(f"Going on with the unfinished sweep in {last.folder}. Delete that folder to start afresh.")
            return replace(new, folder=last.folder, family=last.family, mlflow_run_id=last.mlflow_run_id)
    new = replace(new, folder=Path(str(place.dir)).resolve())
    new.folder.mkdir(parents=True, exist_ok=True)
    try:
        cleanup.enter_context(FileLock(new.folder / LOCK, blocking=False))
    except Timeout as error:
        raise SafeRLError(
            f"Another sweep is running in {new.folder}. Wait for it, or choose another folder."
        ) from error
    shutil.rmtree(new.folder / _SHARED, ignore_errors=True)
    RunFolder(new).begin()
    return new


def _placement(folder: Path, config: DictConfig) -> list[str]:
    """The folder is absolute, since a worker may stand anywhere."""
    overrides = ["hydra.mode=MULTIRUN", f"hydra.sweep.dir={quoted(str(folder))}"]
    if (given := OmegaConf.select(config, "hydra.launcher.ray.init")) is not None:
        # The launcher's own size of the object store is refused by a cluster that is already running.
        defaults = {"object_store_memory": "null", "include_dashboard": "false"}
        overrides += [f"++hydra.launcher.ray.init.{key}={value}" for key, value in defaults.items() if key not in given]
    return overrides


def _gather(record: RunRecord) -> list[RunRecord]:
    """Gives `record` its stages and, if every job was launched, its exit status."""
    jobs, family, began = load_jobs(record), cast(Family, record.family), time.perf_counter()
    if record.status == Status.FINISHED:
        family.complete = True
        # A job that did not complete outranks one whose verdict fails `fail_on`.
        record.exit_status = min((job.exit_status for job in jobs if job.exit_status), default=ExitStatus.COMPLETED)
    if jobs and family.is_case:
        gather_case(record, jobs)
    elif jobs:
        gather_sweep(record, jobs)
        record.stages["sweep"].seconds = time.perf_counter() - began
        RunFolder(record).write_stage("sweep")
    return jobs


def _log(record: RunRecord, jobs: Sequence[RunRecord], tracker: Tracker, tracking: TrackingSettings) -> None:
    tracker.log_settings()
    for name in record.stages:
        tracker.log_stage(name, files=not cast(Family, record.family).is_case)
    # A job that was refused never opened MLflow, and it needs its child run all the same.
    for job in jobs:
        refused = job.status == Status.FAILED and job.mlflow_run_id is None
        if refused and record.mlflow_run_id and not record.mlflow_error:
            with suppress(SafeRLError):
                upload(job, tracking, record.mlflow_run_id)
    tracker.finish()
    record.mlflow_error = record.mlflow_error or next((job.mlflow_error for job in jobs if job.mlflow_error), None)


def _print(record: RunRecord, jobs: Sequence[RunRecord]) -> None:
    if jobs and not cast(Family, record.family).is_case:
        print_sweep(jobs)
    print_closing(record)
