"""The boxes that a verifier checks, and what became of each."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from saferl.core.arrays import Floats
from saferl.core.box import Box
from saferl.core.counterexample import Counterexample
from saferl.core.errors import require
from saferl.core.result import Verdict
from saferl.envs.model import ModelGraph
from saferl.rollout.noise import Noise
from saferl.spec.automaton import Automaton
from saferl.verify.settings import RegionSettings

if TYPE_CHECKING:
    from pandas import DataFrame

START = "the start box"
CHOSEN = "the chosen box"
DUE_LATER = "Part of the formula falls due only after the horizon, and is not covered."


@dataclass(frozen=True, eq=False)
class Region:
    label: str
    box: Box

    def describe(self, model: ModelGraph) -> str:
        return f"{self.label} ({self.box.describe(model.state_names)})"


@dataclass(frozen=True, eq=False)
class Finding:
    region: Region
    verdict: Verdict
    #: Why it is unknown, and the setting to change.
    reason: str = ""
    counterexample: Counterexample | None = None


#: From regions and a deadline in `time.monotonic()` to a finding for each.
Decide = Callable[[Sequence[Region], float], list[Finding]]


def radius_of(settings: RegionSettings, model: ModelGraph) -> Floats:
    radius, names = np.asarray(settings.radius, np.float64), model.state_names
    require(
        radius.shape in ((), (len(names),)),
        f"verifier.radius needs one number, or one for each of {', '.join(names)}.",
    )
    return np.broadcast_to(radius, len(names))


def main_region(settings: RegionSettings, model: ModelGraph, noise: Noise) -> Region:
    """The region whose verdict is the stage's."""
    radius = radius_of(settings, model)
    if settings.center is None:
        return Region(START, noise.start_box or model.start)
    require(
        len(settings.center) == len(radius),
        f"verifier.center has {len(settings.center)} numbers. It needs one each for {', '.join(model.state_names)}.",
    )
    return Region(CHOSEN, Box.around(np.array(settings.center, np.float64), radius))


def count_verdicts(findings: Sequence[Finding]) -> dict[str, float]:
    counts = Counter(finding.verdict for finding in findings)
    return {str(verdict): counts[verdict] for verdict in (Verdict.PROVED, Verdict.VIOLATED, Verdict.UNKNOWN)}


def findings_table(findings: Sequence[Finding], model: ModelGraph) -> "DataFrame":
    import pandas as pd

    rows = []
    for index, finding in enumerate(findings):
        box, found = finding.region.box, finding.counterexample
        row = {
            "box": index,
            "region": finding.region.label,
            "verdict": str(finding.verdict),
            "violation_step": found.violation_step if found else None,
            "reason": finding.reason,
        }
        for name, low, high in zip(model.state_names, box.low, box.high, strict=True):
            row |= {f"{name}_low": low, f"{name}_high": high}
        rows.append(row)
    return pd.DataFrame(rows).astype({"violation_step": "Int64"})


def time_limit_caveat(automaton: Automaton, limit: int | None) -> str:
    """For an answer about all time: what to add to it if the monitor may yet see violations."""
    if limit is None or not automaton.may_be_open_at(limit):
        return ""
    return (
        f" That ignores the time limit. An episode that is cut off at step {limit} while a deadline is still running "
        f"violates the formula all the same; set verifier.horizon={limit} to cover that."
    )


def describe_finding(finding: Finding, model: ModelGraph, horizon: int | None, unlimited: str = "for all time") -> str:
    """`unlimited` says what a horizon of None means."""
    label, when = finding.region.label, unlimited if horizon is None else f"for {horizon} step{'s' * (horizon != 1)}"
    if (found := finding.counterexample) is not None:
        start = ", ".join(f"{name} = {found.trace[name][0]:.6g}" for name in model.state_names)
        return f"From {start}, in {label}, the real environment violates the formula at step {found.violation_step}."
    if finding.verdict is Verdict.PROVED:
        return f"From every state in {label}, the formula holds {when}."
    return f"Whether {label} is safe {when} is not known: {finding.reason}."
