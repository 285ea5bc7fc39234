"""What has happened in a run so far. The folder, the report and the closing table all tell it from this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from pathlib import Path

from saferl.core.result import Result, Verdict

VERDICT_WORDS = {
    Verdict.PROVED: "The requirement holds for every state in the scope.",
    Verdict.VIOLATED: "The agent breaks the requirement: a counterexample was found.",
    Verdict.UNKNOWN: "The requirement was neither proved nor refuted.",
    Verdict.ACCEPTED: "The statistical test passed, at its stated confidence.",
    Verdict.REJECTED: "The statistical test failed, at its stated confidence.",
    Verdict.HOLDS_ON_FIT: "The check holds on a model fitted to data. That is no proof.",
    Verdict.FAILS_ON_FIT: "The check fails on a model fitted to data. That is no counterexample.",
}
_DECISIVE = (Verdict.PROVED, Verdict.VIOLATED, Verdict.ACCEPTED, Verdict.REJECTED)


def on_twin(result: Result) -> bool:
    return result.scope is not None and result.scope.dynamics == "twin"


class Status(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    #: An analysis of a safety case that refused this environment or agent.
    INAPPLICABLE = "inapplicable"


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
    #: Set if the stage ran in a child run: it runs that one again.
    command: str | None = None


@dataclass
class Family:
    """What makes a run the parent of jobs."""

    id: str
    #: The same whenever the same command is given.
    key: str
    #: The keys that its jobs differ in.
    axes: list[str]
    is_case: bool = False
    #: A safety case is judged as a whole, and its jobs are not.
    fail_on: str = "none"
    #: Every job has had its turn, so the same command starts afresh.
    complete: bool = False


@dataclass(frozen=True)
class Place:
    """A job's place in its sweep."""

    sweep: str
    number: int
    values: dict[str, str]

    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.values.items())


@dataclass
class RunRecord:
    folder: Path
    #: Runs this experiment again.
    command: str
    title: str = ""
    #: By the keys that a user types. Empty if they were refused.
    settings: Mapping[str, str] = field(default_factory=dict)
    status: Status = Status.RUNNING
    exit_status: ExitStatus = ExitStatus.FAILED
    stages: dict[str, StageRecord] = field(default_factory=dict)
    error: str | None = None
    mlflow_run_id: str | None = None
    #: How to see the run in MLflow's UI.
    mlflow_hint: str | None = None
    #: Why logging stopped, if it did. The folder is complete all the same.
    mlflow_error: str | None = None
    family: Family | None = None
    place: Place | None = None

    @property
    def requirement(self) -> tuple[str, str]:
        """The formula and its constants. A sweep has only those that all its jobs share."""
        prefix = "spec.params."
        params = [
            f"{key.removeprefix(prefix)} = {value}" for key, value in self.settings.items() if key.startswith(prefix)
        ]
        return self.settings.get("spec.formula", ""), ", ".join(params)

    def failing_verdicts(self) -> str | None:
        """Why `fail_on` does not let this run pass, or None if it does."""
        if (fail_on := self.settings.get("fail_on", "none")) == "none" or "sweep" in self.stages:
            return None
        verdicts: dict[str, str] = {name: one.result.verdict for name, one in self.stages.items() if one.result.verdict}
        twins = [name for name in verdicts if verdicts[name] == Verdict.ACCEPTED and on_twin(self.stages[name].result)]
        verdicts |= dict.fromkeys(twins, "accepted only on the twin")
        # Monitoring can never prove, so its `unknown` would otherwise fail every run.
        if verdicts.get("monitor") == Verdict.UNKNOWN and len(verdicts) > 1:
            del verdicts["monitor"]
        # A safety case tries every analysis, and one that succeeds makes up for those that could not decide.
        if self.family and {Verdict.PROVED, Verdict.ACCEPTED}.intersection(verdicts.values()):
            verdicts = {name: verdict for name, verdict in verdicts.items() if verdict in _DECISIVE}
        fails: set[str] = {Verdict.VIOLATED, Verdict.REJECTED}
        if fail_on == "unknown":
            fails = set(verdicts.values()) - {Verdict.PROVED, Verdict.ACCEPTED}
            if not verdicts:
                return "fail_on=unknown: no stage gave a verdict."
        failing = [f"{name} is {verdict}" for name, verdict in verdicts.items() if verdict in fails]
        return f"fail_on={fail_on}: {', '.join(failing)}." if failing else None
