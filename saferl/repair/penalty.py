"""What retraining takes from the reward: for high-risk states, and for those that led up to a violation."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.spatial import KDTree

from saferl.core.arrays import Floats
from saferl.core.counterexample import Counterexample
from saferl.repair.settings import PenaltySettings
from saferl.risk.features import Features
from saferl.risk.models import to_json
from saferl.risk.risk import Risk

_MAX_STATES = 2000


def states_before(counterexamples: Sequence[Counterexample], features: Features, steps: int) -> Floats:
    """The features at each violation and at the steps before it, of shape (states, features)."""
    parts = [np.zeros((0, len(features.texts)))]
    for one in counterexamples:
        if one.trace.signals.keys() >= set(features.signals):
            parts.append(features(one.trace.signals)[max(0, one.violation_step - steps) : one.violation_step + 1])
    states = np.concatenate(parts)
    states = states[np.isfinite(states).all(axis=1)]
    return states[:: len(states) // _MAX_STATES + 1]


class RiskPenalty:
    """`weight` times a danger from 0 to 1, which is the greatest of three.

    They are the risk, if it reaches the threshold; 1 for a step that has a cost, if that is the event or the step ends
    the episode; and the nearness to a state of a counterexample, which falls from 1 to 0 at `repair.radius`.
    """

    def __init__(self, risk: Risk, states: Floats, weight: float, settings: PenaltySettings) -> None:
        self._model, self._weight, self._settings = risk.model, weight, settings
        self._any_cost = risk.labels.event == "cost"
        self._reads_cost = "cost" in risk.labels.traces.signals
        features = self._model.features
        # A counterexample may lie far from every state that the agent visits, so it has a say in the scale.
        spread = features(risk.labels.traces.signals).std(axis=0)
        spread = np.maximum(spread, states.std(axis=0)) if len(states) else spread
        self._reach = settings.radius * np.where(spread > 0, spread, 1.0)
        self._states = KDTree(states / self._reach)
        self.signals = (*features.signals, *["cost", "terminated"] * self._reads_cost)
        known = (to_json(self._model, risk.labels.meaning), self._states.data.tolist(), self._reach.tolist())
        self.fingerprint = hashlib.sha256(repr((known, weight, settings.threshold)).encode()).hexdigest()

    def __call__(self, signals: Mapping[str, Floats]) -> Floats:
        risk = self._model(signals)
        danger = np.where(risk >= self._settings.threshold, risk, 0.0)
        if self._reads_cost:
            # Otherwise an agent could escape a strict formula's penalty by crashing.
            danger = np.maximum(danger, (signals["cost"] > 0) & (self._any_cost | (signals["terminated"] > 0)))
        points = np.nan_to_num(self._model.features(signals) / self._reach)
        distance, _ = self._states.query(points, distance_upper_bound=1.0)
        penalty: Floats = self._weight * np.maximum(danger, 1 - distance)
        return penalty
