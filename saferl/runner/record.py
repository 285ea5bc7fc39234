"""What has happened in a run so far. The folder, the report and the closing table all tell it from this."""

from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from pathlib import Path

from saferl.core.result import Result, Verdict
from saferl.runner.settings import Experiment

VERDICT_WORDS = {
    Verdict.PROVED: "The requirement holds for every state in the scope.",
    Verdict.VIOLATED: "The agent breaks the requirement: a counterexample was found.",
    Verdict.UNKNOWN: "The requirement was neither proved nor refuted.",
    Verdict.ACCEPTED: "The statistical test passed, at its stated confidence.",
    Verdict.REJECTED: "The statistical test failed, at its stated confidence.",
    Verdict.HOLDS_ON_FIT: "The check holds on a model fitted to data. That is no proof.",
    Verdict.FAILS_ON_FIT: "The check fails on a model fitted to data. That is no counterexample.",
}


class Status(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


class ExitStatus(IntEnum):
    COMPLETED = 0
    FAILED = 1
    REFUSED = 2
    #: The run completed, with a verdict that `fail_on` does not let pass.
    VERDICT = 3
    INTERRUPTED = 130


@dataclass
class StageRecord:
    result: Result
    seconds: float
    #: Relative to the run folder.
    files: list[str] = field(default_factory=list)


@dataclass
class RunRecord:
    folder: Path
    #: Runs this experiment again.
    command: str
    #: None if the settings were refused.
    experiment: Experiment | None = None
    status: Status = Status.RUNNING
    exit_status: ExitStatus = ExitStatus.FAILED
    stages: dict[str, StageRecord] = field(default_factory=dict)
    error: str | None = None
    mlflow_run_id: str | None = None
    #: How to see the run in MLflow's UI.
    mlflow_hint: str | None = None
    #: Why logging stopped, if it did. The folder is complete all the same.
    mlflow_error: str | None = None

    def failing_verdicts(self) -> str | None:
        """Why `fail_on` does not let this run pass, or None if it does."""
        if self.experiment is None or (fail_on := self.experiment.run.fail_on) == "none":
            return None
        verdicts = {name: stage.result.verdict for name, stage in self.stages.items() if stage.result.verdict}
        # Monitoring can never prove, so its `unknown` would otherwise fail every run.
        if verdicts.get("monitor") == Verdict.UNKNOWN and len(verdicts) > 1:
            del verdicts["monitor"]
        passing = set(Verdict) - {Verdict.VIOLATED, Verdict.REJECTED}
        if fail_on == "unknown":
            passing = {Verdict.PROVED, Verdict.ACCEPTED}
            if not verdicts:
                return "fail_on=unknown: no stage gave a verdict."
        failing = [f"{name} is {verdict}" for name, verdict in verdicts.items() if verdict not in passing]
        return f"fail_on={fail_on}: {', '.join(failing)}." if failing else None
