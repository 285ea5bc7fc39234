"""The parent's stage of a sweep: every job in one table, and each arm's mean over its seeds."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from saferl.core.intervals import LEVEL, t_interval
from saferl.core.result import Result
from saferl.runner.output.record import Family, Place, RunRecord, StageRecord, Status

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

SEED = "seed"
#: What is plotted, and goes into the LaTeX table. The CSV files hold every metric.
HEADLINES = (
    "shield/winning_states",
    "agent/training_violations",
    "monitor/satisfaction_rate",
    "monitor/return_mean",
    "monitor/cost_mean",
    "monitor/intervention_rate",
    "verifier/proved",
    "verifier/violated",
    "verifier/unknown",
    "verifier/certified_radius",
    "verifier/violation_probability",
    "stress/failures",
    "stress/best_log_likelihood",
    "smc/estimate",
)
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}",
}  # fmt: skip


def gather_sweep(record: RunRecord, jobs: Sequence[RunRecord]) -> None:
    import pandas as pd

    from saferl.runner.sweep import plots

    axes = cast(Family, record.family).axes
    arm = [axis for axis in axes if axis != SEED]
    table = pd.DataFrame(map(_row, jobs))
    finished = [job for job in jobs if job.status == Status.FINISHED]
    arms = arm_means(finished, arm)
    headlines = [name for name in HEADLINES if arms[arms["metric"] == name]["n"].any()]
    # Where seeds alone are swept, they are what the plots go along.
    plotted, along = (arms, arm) if arm or not axes else (arm_means(finished, axes), axes)
    figures: dict[str, Callable[[], Figure]] = {
        name: partial(plots.metric, plotted, along, name) for name in headlines if along
    }
    figures |= plots.learning_curves(finished, arm)
    known = [job.settings for job in jobs if job.settings]
    record.settings = {
        key: value for one in known[:1] for key, value in one.items() if all(other.get(key) == value for other in known)
    }
    verdicts = Counter(
        f"{name} {stage.result.verdict}"
        for job in finished
        for name, stage in job.stages.items()
        if stage.result.verdict
    )
    counts = "".join(f" {text.capitalize()}: {count}." for text, count in sorted(verdicts.items()))
    result = Result(
        f"{len(finished)} of {len(jobs)} jobs finished.{counts}",
        metrics={
            "jobs": len(jobs),
            "finished": len(finished),
            "failed": sum(job.status == Status.FAILED for job in jobs),
        },
        tables={"jobs": table, "arms": arms},
        figures=figures,
        files={"arms.tex": partial(_write_latex, arms[arms["metric"].isin(headlines)], arm)},
        assumptions=[
            f"An interval is Student's t at {LEVEL:.0%} over an arm's seeds. It takes their results to be roughly "
            "normal, and is no statistical guarantee: smc gives those. Jobs that did not finish are left out of it."
        ],
    )
    record.stages = {"sweep": StageRecord(result, 0.0)}


def arm_means(jobs: Sequence[RunRecord], axes: Sequence[str]) -> "DataFrame":
    """A row for each arm and metric. An arm is the jobs that agree on `axes`."""
    import pandas as pd

    samples: dict[tuple[str, ...], list[float]] = {}
    # A value that is given twice repeats a job, which is no further sample.
    for job in {(*arm_of(job, axes), job.settings[SEED]): job for job in jobs}.values():
        for name, value in _metrics(job).items():
            samples.setdefault((*arm_of(job, axes), name), []).extend([value] * math.isfinite(value))
    rows = [(*key, *t_interval(values), len(values)) for key, values in samples.items()]
    return pd.DataFrame(rows, columns=[*axes, "metric", "mean", "lower", "upper", "n"])


def arm_of(job: RunRecord, axes: Sequence[str]) -> tuple[str, ...]:
    return tuple(_unquoted(cast(Place, job.place).values[axis]) for axis in axes)


def _unquoted(value: str) -> str:
    """Without the quotes or backslashes of Hydra's grammar."""
    return value[1:-1] if value[:1] in ("'", '"') else re.sub(r"\\(.)", r"\1", value)


def _metrics(job: RunRecord) -> dict[str, float]:
    return {
        f"{name}/{key}": value
        for name, stage in job.stages.items()
        for key, value in {**stage.result.metrics, "seconds": stage.seconds}.items()
    }


def _row(job: RunRecord) -> dict[str, object]:
    place = cast(Place, job.place)
    verdicts = {f"{name}/verdict": stage.result.verdict for name, stage in job.stages.items() if stage.result.verdict}
    values = {axis: _unquoted(value) for axis, value in place.values.items()}
    return {"job": place.number, **values, "status": job.status, "error": job.error, **verdicts, **_metrics(job)}


def _write_latex(arms: "DataFrame", axes: Sequence[str], path: Path) -> None:
    """One tabular for each metric, in plain LaTeX."""
    lines = []
    for name, rows in arms.groupby("metric", sort=False):
        heading = [*map(_latex, axes), _latex(str(name)), f"{LEVEL:.0%} interval".replace("%", r"\%"), "$n$"]
        lines += [rf"\begin{{tabular}}{{{'l' * len(axes)}rrr}}", r"\hline", " & ".join(heading) + r" \\", r"\hline"]
        for *values, _, mean, lower, upper, count in rows.itertuples(index=False):
            interval = f"$[{_number(lower)}, {_number(upper)}]$" if math.isfinite(lower) else "--"
            cells = [*map(_latex, values), f"${_number(mean)}$" if count else "--", interval, str(count)]
            lines.append(" & ".join(cells) + r" \\")
        lines += [r"\hline", r"\end{tabular}", ""]
    path.write_text("\n".join(lines), encoding="utf-8")


def _latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _number(value: float) -> str:
    digits, _, exponent = f"{value:.4g}".partition("e")
    return rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else digits
