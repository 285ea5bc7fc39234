"""Fits either kind of risk model to labelled episodes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from saferl.core.arrays import Floats
from saferl.core.errors import require
from saferl.risk.features import Features, default_feature, default_features
from saferl.risk.labels import Labels
from saferl.risk.models import Bins, Logistic, RiskModel
from saferl.risk.rates import Rates, rates_by_group
from saferl.risk.settings import BinsSettings, LogisticSettings
from saferl.spec.formula import Formula


def choose_features(settings: BinsSettings | LogisticSettings, known: Sequence[str], formula: Formula) -> Features:
    if isinstance(settings, BinsSettings):
        return Features.of([settings.feature or default_feature(known, formula)], known, "risk.feature")
    return Features.of(settings.features or default_features(known), known, "risk.features")


def fit(labels: Labels, features: Features, settings: BinsSettings | LogisticSettings) -> RiskModel:
    require(
        bool(labels.known.any()),
        f"No recorded step is followed by risk.horizon={labels.horizon} more, or by the end of its episode. Lower it.",
    )
    values = features(labels.traces.signals)
    for text, column in zip(features.texts, values.T, strict=True):
        require(bool(np.isfinite(column).all()), f"The feature '{text}' is not always finite. Choose another.")
    if isinstance(settings, BinsSettings):
        return _fit_bins(labels, features, values[:, 0], settings)
    return _fit_logistic(labels, features, values, settings)


def bin_rates(labels: Labels, model: Bins, *, joint: bool = False) -> Rates:
    """With `joint`, the intervals hold all together."""
    known, count = labels.known, len(model.edges) - 1
    groups = model.bin_of(labels.traces.signals)
    return rates_by_group(labels.ahead[known], groups[known], labels.episode[known], count, labels.kappa / count**joint)


def _fit_bins(labels: Labels, features: Features, values: Floats, settings: BinsSettings) -> Bins:
    is_proximity = features.texts[0] in features.signals and features.texts[0].endswith("_proximity")
    span = settings.range or ((0.0, 1.0) if is_proximity else None)
    empty = Bins(features, np.histogram_bin_edges(values, settings.bins, span), np.zeros(0))
    return replace(empty, risks=bin_rates(labels, empty).mean)


def _fit_logistic(labels: Labels, features: Features, values: Floats, settings: LogisticSettings) -> Logistic:
    """The held-out episodes stay out, so that the model that is scored is the one that is used."""
    used = labels.known & ~labels.held_out
    require(bool(used.any()), "Only held-out episodes have labelled steps. Record more, or lower risk.horizon.")
    values, ahead = values[used], labels.ahead[used]
    mean, scale = values.mean(axis=0), np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0)
    if ahead.all() or not ahead.any():
        flat, odds = np.zeros_like(mean), (ahead.sum() + 0.5) / (np.sum(~ahead) + 0.5)
        return Logistic(features, mean, scale, flat, flat, np.array(np.log(odds)))
    from sklearn.linear_model import LogisticRegression

    z = (values - mean) / scale
    regression = LogisticRegression(C=1 / settings.regularization, solver="newton-cholesky")
    regression.fit(np.hstack([z, np.abs(z)]), ahead)
    weights, bends = np.split(regression.coef_[0], 2)
    return Logistic(features, mean, scale, weights, bends, np.array(regression.intercept_[0]))
