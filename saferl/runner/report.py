"""report.html: one page that needs no other file and runs no script."""

import base64
from pathlib import Path

from saferl.runner.record import VERDICT_WORDS, RunRecord
from saferl.runner.schema import parameters

_TABLE_ROWS = 10


def render_report(record: RunRecord) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined)
    templates.filters["cell"] = _cell
    templates.filters["embedded"] = lambda name: base64.b64encode((record.folder / name).read_bytes()).decode()
    return templates.get_template("report.html.jinja").render(
        run=record,
        experiment=record.experiment,
        settings=parameters(record.experiment) if record.experiment else {},
        words=VERDICT_WORDS,
        table_rows=_TABLE_ROWS,
    )


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"
