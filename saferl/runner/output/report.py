"""report.html: one page that needs no other file and runs no script."""

import base64
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from saferl.runner.output.evidence import weigh
from saferl.runner.output.record import VERDICT_WORDS, RunRecord, StageRecord, Status

if TYPE_CHECKING:
    from jinja2 import Template

_TABLE_ROWS = 10


def render_report(record: RunRecord, jobs: Sequence[RunRecord] = ()) -> str:
    is_sweep = record.family is not None and not record.family.is_case
    evidence = _stages_of(jobs) if is_sweep else record.stages
    return _template().render(
        run=record,
        jobs=jobs,
        is_sweep=is_sweep,
        evidence=evidence,
        answer=weigh(evidence),
        words=VERDICT_WORDS,
        table_rows=_TABLE_ROWS,
        embedded=lambda name: base64.b64encode((record.folder / name).read_bytes()).decode(),
    )


@cache
def _template() -> "Template":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined)
    templates.filters["cell"] = _cell
    return templates.get_template("report.html.jinja")


def _stages_of(jobs: Sequence[RunRecord]) -> dict[str, StageRecord]:
    """Of the finished jobs only: one that failed may have done so for contradicting itself."""
    return {
        f"{name}/{job.place}": replace(stage, command=job.command)
        for job in jobs
        if job.status == Status.FINISHED
        for name, stage in job.stages.items()
    }


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if math.isnan(value):
        return ""
    return f"{value:,.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"
