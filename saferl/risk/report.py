"""What the risk stage reports."""

import textwrap
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from saferl.core.arrays import Floats
from saferl.core.plotting import NEUTRAL, UNSAFE, new_figure, plain
from saferl.core.result import Result
from saferl.risk.fitting import bin_rates
from saferl.risk.labels import HELD_OUT_EVERY, Labels
from saferl.risk.models import Bins, Logistic, to_json
from saferl.risk.rates import Rates, rates_by_group
from saferl.risk.risk import Risk

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CALIBRATION_BINS = 10
_ASSUMPTIONS = (
    "The risk is this agent's own, and an estimate: it bounds nothing.",
    "A bin's rate is the mean over the episodes that visit it, each counting once. Its 95% interval (Hoeffding's, in "
    "relative-entropy form) takes episodes to be independent, but not their steps, and holds for that bin alone. "
    "That of the highest bin, in the summary, is wider and allows for its being the highest.",
    "Steps too near a time limit or the end of a record to know what follows them are left out.",
)


def describe_risk(risk: Risk) -> Result:
    labels, model = risk.labels, risk.model
    result = _of_bins(labels, model) if isinstance(model, Bins) else _of_logistic(labels, model)
    episodes, steps, share = len(labels.traces), int(labels.known.sum()), float(labels.ahead[labels.known].mean())
    opening = f"In {episodes:,} episodes, {share:.1%} of {steps:,} steps are followed by {labels.meaning}."
    return replace(
        result,
        summary=f"{opening} {result.summary}",
        scope=risk.scope,
        metrics={"episodes": episodes, "steps": steps, "base_rate": share, **result.metrics},
        files={"model.json": lambda path: path.write_text(to_json(model, labels.meaning), encoding="utf-8")},
        assumptions=[*risk.notes, *_ASSUMPTIONS],
    )


def bins_table(model: Bins, rates: Rates) -> pd.DataFrame:
    spans = {"bin": np.arange(len(model.risks)), "low": model.edges[:-1], "high": model.edges[1:]}
    return pd.DataFrame(spans | vars(rates)).rename(columns={"mean": "risk"})


def _of_bins(labels: Labels, model: Bins) -> Result:
    rates, name = bin_rates(labels, model), model.features.texts[0]
    # The highest of many is partly a lucky one, and its own interval would miss too often.
    worst, joint = int(np.nanargmax(rates.mean)), bin_rates(labels, model, joint=True)
    summary = (
        f"The risk is highest for {name} from {model.edges[worst]:.3g} to {model.edges[worst + 1]:.3g}: "
        f"{rates.mean[worst]:.1%} (95% interval {np.floor(100 * joint.lower[worst]):.0f}% to "
        f"{np.ceil(100 * joint.upper[worst]):.0f}%, from {rates.episodes[worst]:,} episodes)."
    )
    return Result(
        summary if rates.mean[worst] else "The table gives each bin's upper limit.",
        metrics={"visited_bins": int(np.sum(rates.steps > 0)), "max_risk": float(rates.mean[worst])},
        tables={"bins": bins_table(model, rates)},
        figures={"map": partial(_plot_map, model, rates, labels.meaning)},
    )


def _of_logistic(labels: Labels, model: Logistic) -> Result:
    columns = {name: value for name, value in vars(model).items() if name not in ("features", "intercept")}
    tables = {"coefficients": pd.DataFrame({"feature": model.features.texts} | columns)}
    held = labels.known & labels.held_out
    predicted, ahead, episodes = model(labels.traces.signals)[held], labels.ahead[held], labels.episode[held]
    if not model.weights.any() or ahead.all() or not ahead.any():
        lacking = "held-out" if model.weights.any() else "fitted"
        outcome = "cannot be scored" if model.weights.any() else "is a constant"
        advice = "Raise risk.episodes, or add a disturbance."
        return Result(f"All {lacking} steps have one label, so the logistic model {outcome}. {advice}", tables=tables)
    from sklearn.metrics import roc_auc_score, roc_curve

    groups = np.minimum(predicted * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.int64)
    observed, expected = (
        rates_by_group(one, groups, episodes, _CALIBRATION_BINS, labels.kappa) for one in (ahead, predicted)
    )
    calibration = pd.DataFrame({"predicted": expected.mean} | vars(observed)).rename(columns={"mean": "observed"})
    metrics = {
        "held_out_episodes": len(labels.traces) // HELD_OUT_EVERY,
        "auc": float(roc_auc_score(ahead, predicted)),
        "brier": float(np.mean((predicted - ahead) ** 2)),
        "calibration_error": float(np.abs(np.bincount(groups, predicted - ahead)).sum() / len(groups)),
    }
    summary = (
        f"On {metrics['held_out_episodes']:,} held-out episodes the logistic model has AUC {metrics['auc']:.3f}, "
        f"Brier score {metrics['brier']:.3g} and calibration error {metrics['calibration_error']:.3g}."
    )
    false, true, _ = roc_curve(ahead, predicted)
    plot = partial(_plot_scores, expected.mean, observed, false, true, metrics["auc"])
    tables["calibration"] = calibration[calibration["steps"] > 0]
    return Result(summary, metrics=metrics, tables=tables, figures={"calibration": plot})


def _draw_rates(panel: "Axes", places: Floats, rates: Rates) -> None:
    errors = np.abs([rates.mean - rates.lower, rates.upper - rates.mean])
    panel.errorbar(places, rates.mean, errors, fmt="o", color=UNSAFE, capsize=3)
    panel.set_ylim(-0.03, 1.03)


def _plot_map(model: Bins, rates: Rates, meaning: str) -> "Figure":
    figure, (risk, steps) = new_figure(2, size=(7.5, 2.8), share_x=True)
    middles = (model.edges[:-1] + model.edges[1:]) / 2
    _draw_rates(risk, middles, rates)
    risk.set(title=f"Risk of {meaning}, with 95% intervals", ylabel="risk")
    bars = steps.bar(middles, rates.steps, 0.9 * np.diff(model.edges), color=NEUTRAL)
    steps.bar_label(bars, [str(count or "") for count in rates.episodes], fontsize="x-small")
    name = plain(textwrap.shorten(model.features.texts[0], 80))
    steps.set(title="Steps in each bin, and above them the episodes", xlabel=name, ylabel="steps")
    return figure


def _plot_scores(predicted: Floats, observed: Rates, false: Floats, true: Floats, auc: float) -> "Figure":
    figure, (calibration, roc) = new_figure(1, 2, size=(4.8, 4.2))
    _draw_rates(calibration, predicted, observed)
    calibration.set(title="Calibration on held-out episodes", xlabel="predicted risk", ylabel="observed, 95% interval")
    roc.plot(false, true, color=NEUTRAL)
    roc.set(title=f"ROC, with AUC {auc:.3f}", xlabel="false positive rate", ylabel="true positive rate")
    for panel in (calibration, roc):
        panel.plot([0, 1], [0, 1], "--", color="grey", linewidth=1)
    return figure
