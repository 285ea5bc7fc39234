"""One Hydra job. It reports every way of ending itself, because Hydra shows only the first failure of a sweep."""

import shlex
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig
from rich.console import Console

from saferl.core.errors import SafeRLError
from saferl.core.progress import show_progress
from saferl.runner.config.schema import parameters
from saferl.runner.config.validation import to_experiment
from saferl.runner.output.closing import print_closing, verdict_line
from saferl.runner.output.folder import LOCK, RunFolder
from saferl.runner.output.mlflow_store import without_password
from saferl.runner.output.record import ExitStatus, Family, Place, RunRecord, Status
from saferl.runner.output.saved import try_record
from saferl.runner.pipeline import Parent, run_pipeline
from saferl.runner.sweep.shared import fingerprint

#: Written last of all. It holds what the job was, so that a resumed sweep can tell whether it still is.
_DONE = ".done"


@dataclass(frozen=True)
class Sweep:
    """What every job knows of its sweep, possibly on another machine."""

    family: Family
    parent: Parent
    cwd: Path
    flags: Sequence[str]


def run_job(config: DictConfig, flags: Sequence[str] = ()) -> ExitStatus:
    record = _new_record(flags)
    # Paths are relative to where the user stands, even under hydra.job.chdir=true.
    with chdir(HydraConfig.get().runtime.cwd):
        _run(config, record, None)
        print_closing(record)
    return record.exit_status


def run_sweep_job(config: DictConfig, sweep: Sweep) -> Path:
    """Returns the job's folder, which holds its outcome."""
    hydra, record = HydraConfig.get(), _new_record(sweep.flags)
    given = dict(override.lstrip("+").partition("=")[::2] for override in hydra.overrides.task)
    values = {axis: given[axis] for axis in sweep.family.axes if axis in given}
    if sweep.family.is_case:
        values = {group: kind for group, kind in values.items() if kind != "none"}
    record.place = Place(sweep.family.id, hydra.job.num, values)
    # A worker that outlived its killed sweep may still be at this job.
    with chdir(sweep.cwd), FileLock(record.folder / LOCK):
        done, identity = record.folder / _DONE, _identity(config, sweep.family)
        if done.is_file() and done.read_text() == identity:
            print(f"Job {hydra.job.num} has finished before: {record.place}", flush=True)
            return record.folder
        print(f"Job {hydra.job.num}: {record.command}", flush=True)
        done.unlink(missing_ok=True)
        earlier = try_record(record.folder)
        _run(config, record, replace(sweep.parent, earlier_run=earlier.mlflow_run_id if earlier else None))
        # The first job of a safety case has no analysis of its own, so what it passed cannot be the cause.
        refused = record.exit_status == ExitStatus.REFUSED and record.settings and not record.stages
        if sweep.family.is_case and values and refused:
            record.status, record.exit_status = Status.INAPPLICABLE, ExitStatus.COMPLETED
            RunFolder(record).write_summary()
        print(f"Job {hydra.job.num}: {verdict_line(record)}", flush=True)
        if record.status in (Status.FINISHED, Status.INAPPLICABLE):
            done.write_text(identity)
    if record.exit_status == ExitStatus.INTERRUPTED:
        raise KeyboardInterrupt
    return record.folder


def command_of(flags: Sequence[str], overrides: Sequence[str]) -> str:
    return without_password(shlex.join(["saferl", *flags, *(override.removeprefix("++") for override in overrides)]))


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Schedulers and containers stop a job with SIGTERM. Only the main thread may set a handler."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        # None stands for a handler that was not set from Python, such as Ray's.
        signal.signal(signal.SIGTERM, signal.SIG_DFL if previous is None else previous)


def _new_record(flags: Sequence[str]) -> RunRecord:
    hydra = HydraConfig.get()
    return RunRecord(Path(hydra.runtime.output_dir), command_of(flags, hydra.overrides.task))


def _run(config: DictConfig, record: RunRecord, parent: Parent | None) -> None:
    console = Console(stderr=True)
    with sigterm_as_interrupt(), show_progress(console) if console.is_terminal else nullcontext():
        run_pipeline(lambda: to_experiment(config), record, parent)


def _identity(config: DictConfig, family: Family) -> str:
    with suppress(SafeRLError):
        return f"{family.id} {version('saferl')} {fingerprint(parameters(to_experiment(config)))}"
    return "refused"
