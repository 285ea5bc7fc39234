"""Reads run folders back, so that tables, reports and uploads need no analysis to run again."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from saferl.core.errors import SafeRLError
from saferl.core.result import Curve, Result, Scope, Verdict
from saferl.core.stored import reading_json
from saferl.runner.output.folder import FORMAT, SUMMARY
from saferl.runner.output.record import ExitStatus, Family, Place, RunRecord, StageRecord, Status


def load_record(folder: Path) -> RunRecord:
    """Without the curves, tables and counterexamples, which `with_details` adds."""
    with reading_json(folder / SUMMARY, "the summary of a run or a sweep", FORMAT) as summary:
        return RunRecord(
            folder,
            status=Status(summary["status"]),
            exit_status=ExitStatus(summary["exit_status"]),
            stages={name: _stage(stage) for name, stage in summary["stages"].items()},
            family=summary["sweep"] and Family(**summary["sweep"]),
            place=summary["job"] and Place(**summary["job"]),
            **{key: summary[key] for key in ("command", "title", "settings", "error", "mlflow_run_id", "mlflow_error")},
        )


def try_record(folder: Path) -> RunRecord | None:
    try:
        return load_record(folder)
    except SafeRLError:
        return None


def load_jobs(parent: RunRecord) -> list[RunRecord]:
    """In their order. A reused folder may also hold jobs of earlier sweeps, which are left out."""
    found = filter(None, (try_record(file.parent) for file in parent.folder.rglob(SUMMARY)))
    own = {
        job.place.number: job for job in found if job.place and parent.family and job.place.sweep == parent.family.id
    }
    return [own[number] for number in sorted(own)]


def load_curves(folder: Path, stage: StageRecord) -> dict[str, Curve]:
    import pandas as pd

    tables = [pd.read_csv(folder / name) for name in stage.files if name.endswith("/curves.csv")]
    return {
        str(name): Curve(rows["step"].to_numpy(), rows["value"].to_numpy())
        for table in tables
        for name, rows in table.groupby("curve", sort=False)
    }


def with_details(record: RunRecord) -> RunRecord:
    import pandas as pd

    from saferl.core.counterexample import Counterexample

    stages = {}
    for name, stage in record.stages.items():
        files = [record.folder / file for file in stage.files]
        tables = [file for file in files if file.suffix == ".csv" and file.stem != "curves" and file.stat().st_size > 2]
        result = replace(
            stage.result,
            curves=load_curves(record.folder, stage),
            tables={file.stem: pd.read_csv(file) for file in tables},
            counterexamples=[Counterexample.load(file) for file in files if file.parent.name == "counterexamples"],
        )
        stages[name] = replace(stage, result=result)
    return replace(record, stages=stages)


def _stage(saved: Mapping[str, Any]) -> StageRecord:
    # A folder may come from someone else, and its files end up in a report or on a server.
    if outside := [name for name in saved["files"] if Path(name).is_absolute() or ".." in Path(name).parts]:
        raise ValueError(f"it lists {outside[0]}, which lies outside the folder")
    result = Result(
        saved["summary"],
        saved["verdict"] and Verdict(saved["verdict"]),
        saved["scope"] and Scope(**saved["scope"]),
        {name: math.nan if value is None else value for name, value in saved["metrics"].items()},
        assumptions=saved["assumptions"],
    )
    return StageRecord(result, saved["seconds"], saved["files"])
