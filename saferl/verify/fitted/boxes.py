"""What both checks of fitted dynamics share: choosing boxes, fitting near each, and reporting."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd

from saferl.core.arrays import Floats, Ints
from saferl.core.box import Box
from saferl.core.errors import require
from saferl.core.plotting import SAFE, UNDECIDED, UNSAFE, new_figure
from saferl.core.progress import progress
from saferl.core.result import Result, Verdict
from saferl.risk.risk import Risk
from saferl.verify.fitted.model import LocalFit, Transitions, too_few
from saferl.verify.fitted.settings import FittedSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {Verdict.HOLDS_ON_FIT: SAFE, Verdict.UNKNOWN: UNDECIDED, Verdict.FAILS_ON_FIT: UNSAFE}
_MAX_SAMPLES = 20_000
UNDETERMINED = "the samples do not span the box, so they do not determine the fit on it: lower verifier.radius"
_ASSUMPTIONS = (
    "Each verdict is about a linear model that was fitted near its box. It is neither a proof nor a violation.",
    "Each check is widened by the largest error of the checked quantity on the nearby transitions of held-out "
    "episodes. That is a measurement: other transitions may be further off.",
    "Radii are in standard deviations of each coordinate, and boxes are cut to the range that the episodes cover.",
)
_OFF_RELATIONS = "every record obeys a linear relation that this centre breaks: choose another verifier.center"
_RELATIONS = (
    "Some coordinates are linear functions of others in every record. A box covers only points that are so too."
)


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    reason: str = ""
    #: More columns for the table.
    details: dict[str, float] = field(default_factory=dict)


class LocalCheck(Protocol):
    data: Transitions
    #: Of the coordinates.
    names: Sequence[str]
    #: What is checked of each box, and what it takes to fail.
    claim: str
    failure: str

    def quantity(self, targets: Floats) -> Floats:
        """The number that is checked, for each row."""

    def decide(self, box: Box, fit: LocalFit, error: float, seconds: float) -> Answer:
        """`error` is how far the true quantity may lie from the fit's."""


def count_on_fit(verdicts: Iterable[Verdict]) -> dict[str, float]:
    counts = Counter(verdicts)
    return {str(verdict): counts[verdict] for verdict in (Verdict.PROVED, Verdict.VIOLATED, *_COLOURS)}


def check_center(settings: FittedSettings, names: Sequence[str]) -> None:
    listed = ", ".join(names) if len(names) <= 8 else f"{names[0]} to {names[-1]}"
    require(
        settings.center is None or len(settings.center) == len(names),
        f"With fitted dynamics, verifier.center needs {len(names)} numbers: {listed}.",
    )


def check_boxes(check: LocalCheck, risk: Risk, settings: FittedSettings) -> Result:
    """The verdict is that of the riskiest boxes together, or of the one at `settings.center`, at `settings.radius`."""
    check_center(settings, check.names)
    require(len(check.data.entries) > 0, f"No recorded episode lasts verifier.horizon={settings.horizon} steps.")
    centers, states = _centers(check.data, risk, settings)
    radii = list(dict.fromkeys(settings.radius * scale for scale in (1.0, *settings.scales)))
    survey = _Survey(check, settings, time.monotonic() + settings.timeout)
    rows = []
    with progress("verifier: boxes", len(radii) * len(states)) as advance:
        for radius in radii:
            for index, state in enumerate(states):
                rows.append({"box": index, "radius": radius} | survey.examine(state, radius))
                advance(1)
    table = centers.merge(pd.DataFrame(rows), on="box")
    own = table[table["radius"] == settings.radius]
    verdict, summary = _judge(check, own)
    centers = pd.concat([centers, pd.DataFrame(states, columns=list(check.names))], axis=1)
    errors = own["held_out_error"].dropna() if "held_out_error" in own else ()
    metrics: dict[str, float] = {"boxes": len(own), "samples_min": int(own["samples"].min())}
    metrics |= {"held_out_error_max": float(max(errors))} if len(errors) else {}
    where = "verifier.center" if settings.center else "the riskiest recorded states"
    scope = replace(
        risk.scope,
        region=f"{settings.radius:g} standard deviations around {where}",
        horizon=f"{settings.horizon} step{'s' * (settings.horizon != 1)}",
        dynamics=f"linear, fitted to {risk.scope.dynamics}",
    )
    return Result(
        summary,
        verdict,
        scope,
        metrics={**count_on_fit(own["verdict"]), **metrics},
        tables={"regions": own, "radii": table, "centers": centers},
        figures={"radii": partial(_plot_radii, table)},
        assumptions=[*_ASSUMPTIONS, *[_RELATIONS] * bool(len(check.data.relations)), *risk.notes],
    )


def _centers(data: Transitions, risk: Risk, settings: FittedSettings) -> tuple[pd.DataFrame, Floats]:
    if settings.center is not None:
        return pd.DataFrame({"box": [0], "kind": "given"}), np.array([settings.center], np.float64)
    labels = risk.labels
    risks = risk.logistic()(labels.traces.signals)[data.entries]
    # Where the step is unsafe already, there is nothing left to foresee.
    order = np.lexsort((-risks, labels.unsafe[data.entries]))
    riskiest = order[np.sort(np.unique(data.episode[order], return_index=True)[1])[: settings.boxes]]
    # Ranks that thin out towards the safest, since the change of verdict lies among the riskiest few percent.
    safe = max(1, int(np.sum(~labels.unsafe[data.entries])))
    others = order[np.geomspace(safe / 50, safe * 0.99, settings.boxes).astype(np.int64)]
    chosen = np.concatenate([riskiest, others])
    kinds = ["riskiest"] * len(riskiest) + ["other"] * len(others)
    episodes, steps = labels.traces.episodes[data.episode[chosen]], labels.traces.positions[data.entries[chosen]]
    table = {"box": range(len(chosen)), "kind": kinds, "episode": episodes, "step": steps, "risk": risks[chosen]}
    return pd.DataFrame(table), data.states[chosen]


class _Survey:
    def __init__(self, check: LocalCheck, settings: FittedSettings, deadline: float) -> None:
        data = check.data
        self._check, self._deadline = check, deadline
        self._wanted = settings.samples * (data.inputs.shape[1] + 1)
        self._seen = Box(data.states.min(axis=0), data.states.max(axis=0))

    def examine(self, center: Floats, radius: float) -> dict[str, object]:
        check, data = self._check, self._check.data
        if (seconds := self._deadline - time.monotonic()) <= 0:
            return {"verdict": Verdict.UNKNOWN, "samples": 0, "reason": "time ran out: raise verifier.timeout"}
        reach = radius * data.spread[: data.coordinates]
        box = Box(
            np.minimum(center, np.maximum(center - reach, self._seen.low)),
            np.maximum(center, np.minimum(center + reach, self._seen.high)),
        )
        rows, inside = self._neighbours(box, center)
        held = int(data.held_out[rows].sum())
        counts = {"samples": len(rows) - held, "held_out_samples": held, "samples_in_box": inside}
        if reason := too_few(data, rows):
            return {"verdict": Verdict.UNKNOWN, **counts, "reason": reason}
        if not data.obeys_relations(center):
            return {"verdict": Verdict.UNKNOWN, **counts, "reason": _OFF_RELATIONS}
        fit = LocalFit.of(data, rows)
        misses = check.quantity(fit(data.inputs[fit.held_out])) - check.quantity(data.targets[fit.held_out])
        error = float(np.abs(misses).max())
        answer = Answer(Verdict.UNKNOWN, "the quantity is not finite near this box: choose another")
        if np.isfinite(error):
            answer = check.decide(box, fit, error, seconds)
        errors = {"held_out_error": error, "held_out_rms": float(np.sqrt(np.mean(misses**2)))}
        return {"verdict": answer.verdict, **counts, **errors, **answer.details, "reason": answer.reason}

    def _neighbours(self, box: Box, center: Floats) -> tuple[Ints, int]:
        data = self._check.data
        offsets, inside = (data.states - center) * data.influence, box.contains(data.states)
        order = np.lexsort((np.einsum("ij,ij->i", offsets, offsets), ~inside))
        count = int(inside.sum())
        return (order[: count : count // _MAX_SAMPLES + 1] if count > self._wanted else order[: self._wanted]), count


def _judge(check: LocalCheck, boxes: pd.DataFrame) -> tuple[Verdict, str]:
    main = boxes[boxes["kind"] != "other"]
    counts = Counter(main["verdict"])
    holding, failing, unknown = (counts[one] for one in (Verdict.HOLDS_ON_FIT, Verdict.FAILS_ON_FIT, Verdict.UNKNOWN))
    how = f" ({check.failure})" * bool(failing)
    summary = (
        f"The claim, on the fitted dynamics: {check.claim}. Of {len(main)} {main['kind'].iloc[0]} "
        f"box{'es' * (len(main) != 1)} it holds in {holding}, fails in {failing}{how}, and is unknown in {unknown}."
    )
    if unknown:
        summary += f" The commonest cause: {main.loc[main['verdict'] == Verdict.UNKNOWN, 'reason'].mode()[0]}."
    if len(others := boxes[boxes["kind"] == "other"]):
        summary += (
            f" It holds in {np.sum(others['verdict'] == Verdict.HOLDS_ON_FIT)} of {len(others)} less risky boxes."
        )
    return Verdict.FAILS_ON_FIT if failing else Verdict.UNKNOWN if unknown else Verdict.HOLDS_ON_FIT, summary


def _plot_radii(table: pd.DataFrame) -> "Figure":
    groups = list(table.groupby("kind", sort=False))
    figure, axes = new_figure(1, len(groups), size=(5.2, 4.0))
    for panel, (kind, part) in zip(axes, groups, strict=True):
        counts = pd.crosstab(part["radius"], part["verdict"]).reindex(columns=list(_COLOURS), fill_value=0)
        labels, below = [f"{radius:.3g}" for radius in counts.index], counts.cumsum(axis=1) - counts
        for verdict, colour in _COLOURS.items():
            panel.bar(range(len(labels)), counts[verdict], bottom=below[verdict], color=colour, label=verdict)
        panel.set_xticks(range(len(labels)), labels)
        panel.set(title=f"Verdicts against radius: {kind} states", xlabel="standard deviations", ylabel="boxes")
        panel.locator_params("y", integer=True)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
