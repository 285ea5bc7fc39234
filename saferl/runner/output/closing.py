"""What the terminal shows at the end. Everything is printed as `Text`, so that `obs[0]` is not read as markup."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from saferl.core.result import Verdict
from saferl.runner.output.evidence import weigh
from saferl.runner.output.folder import REPORT
from saferl.runner.output.record import RunRecord, Status

_STYLES: dict[Verdict | None, str] = {
    None: "dim",
    Verdict.PROVED: "bold green",
    Verdict.ACCEPTED: "bold green",
    Verdict.VIOLATED: "bold red",
    Verdict.REJECTED: "bold red",
}


def print_closing(record: RunRecord) -> None:
    if record.stages and "sweep" not in record.stages:
        formula, params = record.requirement
        print(f"\nRequirement: {formula}" + (f"  with {params}" if params else ""))
        table = Table("stage", "verdict", "what it found", box=box.ROUNDED, show_lines=True)
        for name, stage in record.stages.items():
            result = stage.result
            found = Text(result.summary)
            if result.scope:
                found.append(f"\nScope: {result.scope}", "dim")
            table.add_row(name, Text(result.verdict or "done", _STYLES.get(result.verdict, "bold yellow")), found)
        Console().print(table)
        if record.family:
            print(weigh(record.stages).headline)
    if (record.folder / REPORT).is_file():
        print(f"Files:  {_shown(record.folder)}\nReport: {_shown(record.folder / REPORT)}")
    if record.mlflow_hint:
        print(f"MLflow: {record.mlflow_hint}")
    sys.stdout.flush()
    if record.mlflow_error:
        later = f"Send the rest later with: saferl --upload {shlex.quote(str(_shown(record.folder)))}"
        print(f"MLflow holds only part of this run; the folder has all of it. {record.mlflow_error}", file=sys.stderr)
        print(later, file=sys.stderr)
    if record.status == Status.INTERRUPTED:
        kept = "The same command goes on from here." if record.family else "Its finished stages are kept."
        print(f"The run was interrupted. {kept}", file=sys.stderr)
    elif problem := record.error or record.failing_verdicts():
        print(f"error: {problem}", file=sys.stderr)


def verdict_line(record: RunRecord) -> str:
    if record.status != Status.FINISHED:
        return f"{record.status}: {record.error}" if record.error else record.status
    verdicts = [f"{name}: {stage.result.verdict}" for name, stage in record.stages.items() if stage.result.verdict]
    return ", ".join(verdicts) or record.status


def print_sweep(jobs: Sequence[RunRecord]) -> None:
    table = Table(box=box.ROUNDED, show_lines=True)
    for heading in ("job", "settings", "outcome"):
        table.add_column(heading, overflow="fold")
    for job in jobs:
        table.add_row(Text(job.folder.name), Text(str(job.place)), Text(verdict_line(job)))
    print()
    Console().print(table)


def _shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
