"""The agent before and after, on the same fresh episodes."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from saferl.core.arrays import Floats
from saferl.core.intervals import shown, t_interval, t_quantile
from saferl.core.result import Curve, Result
from saferl.envs.environment import DEPENDENT_EPISODES
from saferl.repair.repair import Agent, Round, best_round, keeps_return
from saferl.repair.settings import PenaltySettings

_SUMS = ("return", "cost")
# Costs are rare and large, so a sample that lacks them understates both mean and spread. Each limit is therefore
# computed as if there had been so many more episodes of the extreme that was seen on its side.
_UNSEEN = 3
_ASSUMPTIONS = (
    "Both agents run on the same seeds, which no training, risk model or choice among rounds has seen.",
    "All intervals are at 95%. Those of rates are Clopper-Pearson's. Those of means (Student's) and of their ratios "
    "(Fieller's, paired) are widened for skew, but still approximate: they allow for no value beyond those seen.",
    "The other stages speak of the original agent. To check the repaired one, run again with agent=file and "
    "agent.path set to repair/agent.zip in this run's folder.",
)


def mean_interval(values: Floats) -> tuple[float, float]:
    """NaN if the values are all equal."""
    padded = (np.append(values, [extreme] * _UNSEEN) for extreme in (values.min(), values.max()))
    return _hull([t_interval(one)[1:] for one in (values, *padded)])


def ratio_interval(after: Floats, before: Floats) -> tuple[float, float]:
    """NaN if it is not bounded, or `after` has no spread."""
    pairs = np.array([after, before])
    # Which corners pull the ratio furthest depends on its sign.
    extremes = [[[new], [old]] for new in (after.min(), after.max()) for old in (before.min(), before.max())]
    return _hull([_fieller(one) for one in (pairs, *(np.hstack([pairs, *[pair] * _UNSEEN]) for pair in extremes))])


def _fieller(pairs: Floats) -> tuple[float, float]:
    """Every r for which a t-test lets the mean of `pairs[0] - r * pairs[1]` be zero."""
    means, count = pairs.mean(axis=1), pairs.shape[1]
    form = np.outer(means, means) - t_quantile(count) ** 2 * np.cov(pairs) / count
    if form[1, 1] <= 0 or not np.ptp(pairs[0]):
        return math.nan, math.nan
    root = math.sqrt(max(form[0, 1] ** 2 - form[0, 0] * form[1, 1], 0.0))
    return (form[0, 1] - root) / form[1, 1], (form[0, 1] + root) / form[1, 1]


def _hull(intervals: Sequence[tuple[float, float]]) -> tuple[float, float]:
    return float(np.min(intervals)), float(np.max(intervals))


def compare(
    rounds: Sequence[Round[Agent]], settings: PenaltySettings, before: Result, after: Result, *, independent: bool
) -> Result:
    """`before` and `after` are the monitor's results for the original agent and for that of the best round."""
    old, new, kept = before.tables["episodes"], after.tables["episodes"], best_round(rounds, settings)
    measures = [name for name in old if name in _SUMS or str(name).rpartition("/")[2] == "satisfied"]
    table = pd.DataFrame([_row(str(name), before, after) for name in measures])
    if not independent:
        table[table.filter(regex="_(lower|upper)$").columns] = math.nan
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
    elif rounds[kept].harm > 0 and rounds[kept].harm >= rounds[0].harm:
        summary += " No round was safer than the original agent: raise repair.weight or repair.steps."
    summary += f" There are no intervals. {DEPENDENT_EPISODES}" * (not independent)
    history = pd.DataFrame([vars(one) for one in rounds]).drop(columns="agent").rename_axis("round").reset_index()
    return Result(
        summary,
        scope=after.scope,
        metrics=metrics,
        curves={name: Curve(history["round"].to_numpy(), history[name].to_numpy()) for name in ("mean_return", "harm")},
        tables={"comparison": table, "rounds": history, "episodes_before": old, "episodes_after": new},
        assumptions=_ASSUMPTIONS,
    )


def _row(name: str, before: Result, after: Result) -> dict[str, float | str]:
    row: dict[str, float | str] = {"measure": name}
    old, new = (result.tables["episodes"][name].to_numpy(float) for result in (before, after))
    for side, result, values in (("before", before, old), ("after", after, new)):
        keys = (f"{name.removesuffix('satisfied')}satisfaction_{end}" for end in ("lower", "upper"))
        lower, upper = mean_interval(values) if name in _SUMS else (result.metrics[key] for key in keys)
        row |= {side: values.mean(), f"{side}_lower": lower, f"{side}_upper": upper}
    if name in _SUMS and old.mean():
        lower, upper = ratio_interval(new, old)
        row |= {"ratio": new.mean() / old.mean(), "ratio_lower": lower, "ratio_upper": upper}
    return row


def _change(name: str, row: "pd.Series[float] | pd.DataFrame") -> str:
    def text(column: str) -> str:
        value, lower, upper = (float(row[column + end]) for end in ("", "_lower", "_upper"))  # type: ignore[arg-type]
        return " ".join(shown(value, lower, upper)) if math.isfinite(lower) else f"{value:.3g}"

    ratio = f", a ratio of {text('ratio')}" if np.isfinite(row.get("ratio", math.nan)) else ""
    return f"{'satisfaction rate' if name == 'satisfied' else name} from {text('before')} to {text('after')}{ratio}"
