"""`verifier=smt` on fitted dynamics: Z3 looks for a point of a box whose successor has a high risk."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from saferl.core.arrays import Floats
from saferl.core.box import Box
from saferl.core.result import Result, Verdict
from saferl.risk.models import Logistic
from saferl.risk.risk import Risk
from saferl.verify.fitted.boxes import UNDETERMINED, Answer, check_boxes
from saferl.verify.fitted.model import OFF_RELATION, LocalFit, Transitions
from saferl.verify.fitted.settings import FittedSmtSettings
from saferl.verify.smt.query import Question
from saferl.verify.smt.smtlib import MARGIN, number

CONSTANT_RISK = "the risk model is a constant, for want of both safe and unsafe steps: raise risk.episodes"
_NOTE = "The fit is `x' = A x + c` on the risk model's features. Its error is in log-odds of the successor's risk."


def verify_fitted_smt(risk: Risk, settings: FittedSmtSettings | None = None) -> Result:
    settings = settings or FittedSmtSettings()
    result = check_boxes(_Search(risk, settings), risk, settings)
    return replace(result, assumptions=[*result.assumptions, _NOTE])


def ask(box: Box, fit: LocalFit, model: Logistic, data: Transitions) -> Question:
    """Satisfiable if a point of the box obeys the relations, and its successor's log-odds reach the margin."""
    names = tuple(f"x{index}" for index in range(len(box.low)))
    lines = ["(set-logic QF_LRA)", *(f"(declare-const {name} Real)" for name in (*names, MARGIN))]
    for name, low, high in zip(names, box.low.tolist(), box.high.tolist(), strict=True):
        lines.append(f"(assert (<= {number(low)} {name} {number(high)}))")
    for row in data.state_relations:
        moved = _linear(row, names, -row @ data.states[0])
        lines.append(f"(assert (<= {number(-OFF_RELATION)} {moved} {number(OFF_RELATION)}))")
    standardised = [f"z{index}" for index in range(len(names))]
    for name, row, offset, mean, scale in zip(
        standardised, fit.matrix, fit.offset, model.mean, model.scale, strict=True
    ):
        lines.append(f"(define-fun {name} () Real {_linear(row / scale, names, (offset - mean) / scale)})")
    terms = [*standardised, *(f"(ite (< {name} 0.0) (- {name}) {name})" for name in standardised)]
    log_odds = _linear(np.concatenate([model.weights, model.bends]), terms, float(model.intercept))
    return Question("\n".join([*lines, f"(assert (>= {log_odds} {MARGIN}))"]), names)


def _linear(factors: Floats, terms: Sequence[str], constant: float) -> str:
    products = (f"(* {number(factor)} {term})" for factor, term in zip(factors.tolist(), terms, strict=True))
    return f"(+ {number(float(constant))} {' '.join(products)})"


class _Search:
    def __init__(self, risk: Risk, settings: FittedSmtSettings) -> None:
        self._model = model = risk.logistic()
        self._limit = math.log(settings.p0 / (1 - settings.p0))
        values = model.features(risk.labels.traces.signals)
        self.data = Transitions.of(risk.labels, values, values, settings.horizon, None)
        self.names: Sequence[str] = model.features.texts
        self.claim = f"no successor has a risk of {settings.p0:g}"
        self.failure = "Z3 found one"

    def quantity(self, targets: Floats) -> Floats:
        return self._model.log_odds(targets)

    def decide(self, box: Box, fit: LocalFit, error: float, seconds: float) -> Answer:
        if not self._model.weights.any():
            return Answer(Verdict.UNKNOWN, CONSTANT_RISK)
        if not fit.covers(box):
            return Answer(Verdict.UNKNOWN, UNDETERMINED)
        question = ask(box, fit, self._model, self.data)
        possible, _ = question.solve(seconds / 2, self._limit - error)
        if possible == "unsat":
            return Answer(Verdict.HOLDS_ON_FIT)
        certain, witness = question.solve(seconds / 2, self._limit + error)
        if witness is not None:
            details = {f"witness {name}": value for name, value in zip(self.names, witness.tolist(), strict=True)}
            risk = (1 + math.tanh(self.quantity(fit(witness[None]))[0] / 2)) / 2
            return Answer(Verdict.FAILS_ON_FIT, details={"successor_risk": risk} | details)
        if "unknown" in (possible, certain):
            return Answer(Verdict.UNKNOWN, "Z3 ran out of time: raise verifier.timeout")
        return Answer(Verdict.UNKNOWN, "the highest risk is within the fit's error of verifier.p0: raise risk.episodes")
