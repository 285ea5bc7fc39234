"""Findings as metrics, tables and sentences."""

import math
from typing import TYPE_CHECKING

import numpy as np

from saferl.monitor.findings import MAIN, SUMS, Findings, Outcomes, formulas_of
from saferl.spec.spec import Spec

if TYPE_CHECKING:
    from pandas import DataFrame


def metrics(findings: Findings) -> dict[str, float]:
    """What has no finite value, such as the time of a violation that never came, is left out."""
    columns = findings.columns
    values = {"episodes": len(columns["episode"]), "steps_mean": float(columns["steps"].mean())}
    values |= {f"{name}_mean": float(columns[name].mean()) for name in SUMS if name in columns}
    if "interventions" in columns:
        values["intervention_rate"] = float(columns["interventions"].sum() / max(columns["steps"].sum(), 1))
    for name, outcomes in findings.outcomes.items():
        values |= {_key(name, metric): value for metric, value in _formula_metrics(outcomes).items()}
    return {key: value for key, value in values.items() if math.isfinite(value)}


def tables(findings: Findings, spec: Spec) -> dict[str, "DataFrame"]:
    import pandas as pd

    episodes = pd.DataFrame(findings.columns)
    for name, outcomes in findings.outcomes.items():
        own = {
            "satisfied": outcomes.satisfied,
            "decided": outcomes.decided,
            "violation_step": pd.arrays.IntegerArray(outcomes.violation_step, ~outcomes.violated),
            "violating_steps": outcomes.violating_steps,
            "robustness": outcomes.robustness,
        }
        present = {_key(name, column): values for column, values in own.items() if values is not None}
        episodes = episodes.join(pd.DataFrame(present))
    # The name comes first, so that a spreadsheet does not take `-x < 1` for a formula of its own.
    rows = [
        {"formula": f"{name or 'spec'}: {formula.text}", **_formula_metrics(findings.outcomes[name])}
        for name, formula in formulas_of(spec).items()
    ]
    return {"episodes": episodes, "formulas": pd.DataFrame(rows)}


def rate_sentence(findings: Findings) -> str:
    outcomes = findings.outcomes[MAIN]
    decided, satisfied = int(outcomes.decided.sum()), int(np.sum(outcomes.satisfied & outcomes.decided))
    undecided = len(outcomes.decided) - decided
    lower, upper = outcomes.interval
    # Rounded outwards, so that the interval shown holds the one computed.
    shown = f"{math.floor(lower * 1e4) / 1e4:.2%} to {math.ceil(upper * 1e4) / 1e4:.2%}"
    if undecided:
        sentence = (
            f"{satisfied:,} of {decided:,} decided episodes satisfy the spec, and {undecided:,} more are inconclusive: "
            f"their records stop while the formula is open (95% interval for the rate, however those end: {shown})"
        )
    else:
        sentence = f"{satisfied:,} of {decided:,} episodes satisfy the spec (95% interval for the rate: {shown})"
    if outcomes.violated.any():
        steps = outcomes.violation_step[outcomes.violated]
        sentence += f"; {len(steps):,} violate{'s' * (len(steps) == 1)} it, the earliest at step {steps.min():,}"
    return f"{sentence}."


def _formula_metrics(outcomes: Outcomes) -> dict[str, float]:
    lower, upper = outcomes.interval
    with np.errstate(invalid="ignore"):
        robustness_mean = float(outcomes.robustness.mean())
    values = {
        "satisfaction_rate": outcomes.satisfaction_rate,
        "satisfaction_lower": lower,
        "satisfaction_upper": upper,
        "violations": int(outcomes.violated.sum()),
        "undecided": int(np.sum(~outcomes.decided)),
        "episode_violation_rate": float(outcomes.violated.mean()),
        "robustness_mean": robustness_mean,
        "robustness_min": float(outcomes.robustness.min()),
    }
    if (rate := outcomes.step_violation_rate) is not None:
        values["step_violation_rate"] = rate
    if len(steps := outcomes.violation_step[outcomes.violated]):
        values["first_violation_min"] = int(steps.min())
        values["first_violation_median"] = float(np.median(steps))
        values["first_violation_mean"] = float(steps.mean())
    return values


def _key(formula: str, name: str) -> str:
    return name if formula == MAIN else f"{formula}/{name}"
