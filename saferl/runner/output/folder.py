"""The run folder, which holds every result whether or not MLflow can be reached."""

import json
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from saferl.core.result import Curve, Result
from saferl.core.stored import replacing
from saferl.runner.output.record import RunRecord, StageRecord
from saferl.runner.output.report import render_report
from saferl.runner.sweep.shared import Reuse

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

FORMAT = 1
SUMMARY = "summary.json"
REPORT = "report.html"
LOG = "run.log"
LOCK = ".lock"
#: The agent as an MLflow model, kept here only until it is uploaded.
MODEL = "model"
MAX_COUNTEREXAMPLES = 20
#: The tables that scripts find at the top of the folder, as (stage, table).
_TOP_TABLES = {("monitor", "episodes"), ("verifier", "verdicts")}


class RunFolder:
    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._path = record.folder

    def begin(self) -> None:
        """In a reused folder, an earlier run's verdicts and counterexamples must not pass for this one's."""
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            stages = json.loads((self._path / SUMMARY).read_bytes())["stages"]
            # The agent's files, traces and checkpoints stay, since this run may be about to load them.
            names = [name for group, stage in stages.items() if group != "agent" for name in stage["files"]]
            names = [name for name in names if not name.endswith(("/traces.parquet", "/checkpoint.json"))]
            for file in (self._path / name for name in [REPORT, LOG, *names]):
                if file.resolve().is_relative_to(self._path.resolve()) and file.is_file():
                    file.unlink()
        self.write_summary()
        self.log(self._record.command)

    def write_stage(self, name: str, reuse: Reuse | None = None) -> None:
        # The verdict is on disk before anything is drawn.
        self.write_summary()
        stage = self._record.stages[name]
        for relative, write in _writers(name, stage.result):
            (self._path / relative).parent.mkdir(parents=True, exist_ok=True)
            if reuse and relative.endswith(".png"):
                reuse.write(name, stage.result.metrics, write, self._path / relative)
            else:
                write(self._path / relative)
            stage.files.append(relative)
        self.write_summary()

    def finish(self, jobs: Sequence[RunRecord] = ()) -> None:
        record = self._record
        self.write_summary()
        self.log(f"{record.status}. {record.error or ''}")
        if record.stages or record.mlflow_run_id or jobs:
            self._replace(REPORT, render_report(record, jobs))

    def write_summary(self) -> None:
        record = self._record
        summary = {
            "format": FORMAT,
            "status": record.status,
            "exit_status": record.exit_status,
            "mlflow_run_id": record.mlflow_run_id,
            "mlflow_error": record.mlflow_error,
            "error": record.error,
            "version": version("saferl"),
            "command": record.command,
            "formula": record.settings.get("spec.formula"),
            "title": record.title,
            "stages": {name: _summarise(stage) for name, stage in record.stages.items()},
            "settings": record.settings,
            "sweep": record.family and asdict(record.family),
            "job": record.place and asdict(record.place),
        }
        self._replace(SUMMARY, json.dumps(summary, indent=2, allow_nan=False) + "\n")

    def log(self, text: str) -> None:
        with (self._path / LOG).open("a", encoding="utf-8") as log:
            log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text.rstrip()}\n")

    def _replace(self, name: str, text: str) -> None:
        with replacing(self._path / name) as draft:
            draft.write_text(text, encoding="utf-8")


def _summarise(stage: StageRecord) -> Mapping[str, object]:
    result = stage.result
    return {
        "verdict": result.verdict,
        "summary": result.summary,
        "scope": result.scope and asdict(result.scope),
        "seconds": round(stage.seconds, 3),
        "metrics": {name: _json_number(float(value)) for name, value in result.metrics.items()},
        "assumptions": list(result.assumptions),
        "counterexamples": len(result.counterexamples),
        "files": stage.files,
    }


def _json_number(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    if not math.isfinite(value):
        return None
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _writers(stage: str, result: Result) -> Iterator[tuple[str, Callable[[Path], object]]]:
    for name, table in result.tables.items():
        place = "" if (stage, name) in _TOP_TABLES else f"{stage}/"
        yield f"{place}{_file_name(name)}.csv", partial(_write_table, table)
    if result.curves:
        yield f"{stage}/curves.csv", partial(_write_curves, result.curves)
    for index, counterexample in enumerate(result.counterexamples[:MAX_COUNTEREXAMPLES]):
        yield f"{stage}/counterexamples/{index:02}.json", counterexample.save
    for name, write in result.files.items():
        yield f"{stage}/{name}", write
    for name, draw in result.figures.items():
        # A sweep's figures are for papers too. Each is drawn once, and forgotten before the next.
        draw = cache(draw)
        for suffix in ("png", "pdf") if stage == "sweep" else ("png",):
            yield f"{stage}/{_file_name(name)}.{suffix}", partial(_write_figure, draw)


def _file_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)


def _write_figure(draw: Callable[[], "Figure"], path: Path) -> None:
    draw().savefig(path)


def _write_curves(curves: Mapping[str, Curve], path: Path) -> None:
    import pandas as pd

    parts = [pd.DataFrame({"curve": name, "step": one.steps, "value": one.values}) for name, one in curves.items()]
    _write_table(pd.concat(parts), path)


def _write_table(table: "DataFrame", path: Path) -> None:
    table = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(_inert)
    table.rename(columns=_inert).to_csv(path, index=False)


def _inert(cell: object) -> object:
    """A spreadsheet runs text that begins with one of these characters, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
