"""The agent before and after, on the same fresh episodes."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from saferl.core.arrays import Floats
from saferl.core.binomial import clopper_pearson
from saferl.core.result import Curve, Result
from saferl.repair.repair import Agent, Round, best_round, keeps_return
from saferl.repair.settings import PenaltySettings

_SUMS = ("return", "cost")
_ASSUMPTIONS = (
    "Both agents run on the same seeds, which no training, risk model or choice among rounds has seen.",
    "All intervals are at 95%. Those of rates are Clopper-Pearson's. Those of means (Student's) and of their ratios "
    "(Fieller's, paired) are approximate: with few episodes, or a cost that is rare and large, they can be too narrow.",
    "The other stages speak of the original agent. To check the repaired one, run again with agent=file and "
    "agent.path set to repair/agent.zip in this run's folder.",
)


def mean_interval(values: Floats) -> tuple[float, float]:
    """Equal values say nothing about the spread, so they give no interval."""
    radius = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values))
    return (values.mean() - radius, values.mean() + radius) if np.ptp(values) else (math.nan, math.nan)


def ratio_interval(after: Floats, before: Floats) -> tuple[float, float]:
    """Every r for which a t-test lets the mean of `after - r * before` be zero. NaN if that is no bounded interval."""
    means = np.array([after.mean(), before.mean()])
    form = np.outer(means, means) - stdtrit(len(after) - 1, 0.975) ** 2 * np.cov(after, before) / len(after)
    if form[1, 1] <= 0 or not np.ptp(after):
        return math.nan, math.nan
    root = math.sqrt(max(form[0, 1] ** 2 - form[0, 0] * form[1, 1], 0.0))
    return (form[0, 1] - root) / form[1, 1], (form[0, 1] + root) / form[1, 1]


def compare(rounds: Sequence[Round[Agent]], settings: PenaltySettings, before: Result, after: Result) -> Result:
    """`before` and `after` are the monitor's results for the original agent and for that of the best round."""
    old, new, kept = before.tables["episodes"], after.tables["episodes"], best_round(rounds, settings)
    measures = [name for name in old if name in _SUMS or str(name).rpartition("/")[2] == "satisfied"]
    table = pd.DataFrame([_row(str(name), old[name].to_numpy(float), new[name].to_numpy(float)) for name in measures])
    metrics = {"rounds": len(rounds) - 1, "kept_round": kept, "episodes": len(old)}
    for row in table.to_dict("records"):
        name = row.pop("measure")
        metrics |= {f"{name}_{column}": value for column, value in row.items() if math.isfinite(value)}
    rows = table.set_index("measure")
    changes = "; ".join(_change(name, rows.loc[name]) for name in (*_SUMS, "satisfied") if name in rows.index)
    summary = f"Kept round {kept} of {len(rounds) - 1}. On {len(old):,} fresh episodes: {changes}."
    if not keeps_return(rounds[kept], rounds[0], settings):
        summary += (
            f" No round kept {settings.keep_return:.0%} of the return: lower repair.weight or raise repair.steps."
        )
    elif 0 < rounds[0].harm <= rounds[kept].harm:
        summary += " No round was safer than the original agent: raise repair.weight or repair.steps."
    history = pd.DataFrame([vars(one) for one in rounds]).drop(columns="agent").rename_axis("round").reset_index()
    return Result(
        summary,
        scope=after.scope,
        metrics=metrics,
        curves={name: Curve(history["round"].to_numpy(), history[name].to_numpy()) for name in ("mean_return", "harm")},
        tables={"comparison": table, "rounds": history, "episodes_before": old, "episodes_after": new},
        assumptions=_ASSUMPTIONS,
    )


def _row(name: str, before: Floats, after: Floats) -> dict[str, float | str]:
    row: dict[str, float | str] = {"measure": name}
    for side, values in (("before", before), ("after", after)):
        lower, upper = mean_interval(values) if name in _SUMS else clopper_pearson(values.sum(), len(values))
        row |= {side: values.mean(), f"{side}_lower": float(lower), f"{side}_upper": float(upper)}
    if name in _SUMS and before.mean():
        lower, upper = ratio_interval(after, before)
        row |= {"ratio": after.mean() / before.mean(), "ratio_lower": lower, "ratio_upper": upper}
    return row


def _change(name: str, row: "pd.Series[float] | pd.DataFrame") -> str:
    def shown(column: str) -> str:
        lower, upper = row[f"{column}_lower"], row[f"{column}_upper"]
        return f"{row[column]:.3g}" + f" [{lower:.3g}, {upper:.3g}]" * bool(np.isfinite(lower))

    ratio = f", a ratio of {shown('ratio')}" if np.isfinite(row.get("ratio", math.nan)) else ""
    return f"{'satisfaction rate' if name == 'satisfied' else name} from {shown('before')} to {shown('after')}{ratio}"
