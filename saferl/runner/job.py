"""One Hydra job. It reports every way of ending itself, because Hydra shows only the first failure of a sweep."""

import shlex
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig
from rich.console import Console

from saferl.core.progress import show_progress
from saferl.runner.closing import print_closing, print_sweep, verdict_line
from saferl.runner.pipeline import run_pipeline
from saferl.runner.record import ExitStatus, RunRecord
from saferl.runner.store import without_password
from saferl.runner.validation import to_experiment


@dataclass(frozen=True)
class Outcome:
    """What a job sends back, possibly from another process."""

    exit_status: ExitStatus
    overrides: str
    answer: str
    folder: Path


def run_job(config: DictConfig, flags: Sequence[str] = ()) -> Outcome:
    hydra = HydraConfig.get()
    overrides = [override.removeprefix("++") for override in hydra.overrides.task]
    record = RunRecord(Path(hydra.runtime.output_dir), without_password(shlex.join(["saferl", *flags, *overrides])))
    in_sweep = hydra.mode == RunMode.MULTIRUN
    if in_sweep:
        print(f"\nJob {hydra.job.num}: {record.command}", flush=True)
    console = Console(stderr=True)
    # Paths are relative to where the user stands, even under hydra.job.chdir=true.
    with chdir(hydra.runtime.cwd), _sigterm_as_interrupt():
        with show_progress(console) if console.is_terminal else nullcontext():
            run_pipeline(lambda: to_experiment(config), record)
        print_closing(record)
    if in_sweep and record.exit_status == ExitStatus.INTERRUPTED:
        raise KeyboardInterrupt
    return Outcome(record.exit_status, " ".join(overrides), verdict_line(record), record.folder)


def close_sweep(outcomes: Sequence[Outcome]) -> ExitStatus:
    """A job that did not complete outranks one whose verdict fails `fail_on`."""
    print_sweep([(outcome.folder, outcome.overrides, outcome.answer) for outcome in outcomes])
    return min((outcome.exit_status for outcome in outcomes if outcome.exit_status), default=ExitStatus.COMPLETED)


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Schedulers and containers stop a job with SIGTERM. Only the main thread may set a handler."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
