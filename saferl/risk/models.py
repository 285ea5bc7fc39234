"""The two kinds of risk model, and their file: plain JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from saferl.core.arrays import Floats, Ints
from saferl.core.expr import Expr, as_expr
from saferl.core.stored import reading_json
from saferl.risk.features import Features

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Bins:
    features: Features
    edges: Floats
    #: NaN for a bin that no labelled step fell into.
    risks: Floats

    def bin_of(self, signals: Mapping[str, Floats]) -> Ints:
        return np.searchsorted(self.edges[1:-1], self.features(signals)[:, 0], side="right")

    def __call__(self, signals: Mapping[str, Floats]) -> Floats:
        return self.risks[self.bin_of(signals)]


@dataclass(frozen=True, eq=False)
class Logistic:
    """The log-odds are `intercept + weights @ z + bends @ abs(z)`, with `z = (features - mean) / scale`.

    The absolute values let the risk rise on both sides of a feature's mean.
    """

    features: Features
    mean: Floats
    scale: Floats
    weights: Floats
    bends: Floats
    intercept: Floats

    def log_odds(self, values: Floats) -> Floats:
        """For features of shape (positions, features)."""
        z = (values - self.mean) / self.scale
        odds: Floats = self.intercept + z @ self.weights + np.abs(z) @ self.bends
        return odds

    def log_odds_of_signals(self) -> Expr:
        total = as_expr(float(self.intercept))
        columns = (part.tolist() for part in (self.mean, self.scale, self.weights, self.bends))
        for feature, mean, scale, weight, bend in zip(self.features.expressions, *columns, strict=True):
            z = (feature - mean) / scale
            total = total + weight * z + bend * abs(z)
        return total

    def __call__(self, signals: Mapping[str, Floats]) -> Floats:
        risk: Floats = (1 + np.tanh(self.log_odds(self.features(signals)) / 2)) / 2
        return risk


RiskModel: TypeAlias = Bins | Logistic
_KINDS: Mapping[str, type[RiskModel]] = {"bins": Bins, "logistic": Logistic}


def to_json(model: RiskModel, meaning: str) -> str:
    arrays = {
        name: np.where(np.isnan(value), np.array(None), value).tolist()
        for name, value in vars(model).items()
        if name != "features"
    }
    record = {"format": FORMAT, "kind": type(model).__name__.lower(), "risk_of": meaning}
    return json.dumps(record | {"features": model.features.texts, "signals": model.features.signals, "arrays": arrays})


def load_risk(path: Path | str) -> RiskModel:
    """The model in a run's `risk/model.json`. Call it with a mapping from signal names to arrays."""
    with reading_json(path, "a risk model", FORMAT) as record:
        arrays = {name: np.array(values, np.float64) for name, values in record["arrays"].items()}
        return _KINDS[record["kind"]](Features.of(record["features"], record["signals"], str(path)), **arrays)
