"""From what was found to a `Result`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from saferl.core.arrays import Floats, Ints
from saferl.core.intervals import shown
from saferl.core.plotting import NEUTRAL, UNSAFE, new_figure, plain
from saferl.core.result import Curve, Result, Scope, Verdict
from saferl.smc.methods import Method, Question
from saferl.smc.settings import MAIN, SmcSettings
from saferl.smc.tracker import Look, Tracker

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

_NUMBERS = ("estimate", "lower", "upper")


@dataclass(frozen=True, eq=False)
class Finding:
    name: str
    question: Question
    method: Method
    #: The last is the answer.
    looks: Sequence[Look]
    converged: bool
    #: The chance that the answer's interval misses.
    kappa: float
    inconclusive: int | None = None

    @classmethod
    def of(cls, tracker: Tracker, run_finished: bool) -> "Finding":
        last = tracker.latest()
        looks = [*(look for look in tracker.state.looks if look.episodes < last.episodes), last]
        converged = tracker.converged if tracker.has_goal else run_finished
        kappa = tracker.question.kappa + (0 if tracker.state.plan_ended else tracker.method.overdraft)
        return cls(tracker.name, tracker.question, tracker.method, looks, converged, kappa)

    @property
    def prefix(self) -> str:
        return "" if self.name == MAIN else f"{self.name}/"

    @property
    def label(self) -> str:
        question = self.question
        if question.statistic == "mean":
            return f"probability of {self.name}" if question.binomial else f"mean {self.name}"
        statistic = "quantile" if question.statistic == "quantile" else "CVaR"
        return f"{question.tail} {_percent(question.level)} {statistic} of {self.name}"

    def numbers(self) -> dict[str, float]:
        last = self.looks[-1]
        numbers = {name: getattr(last, name) for name in (*_NUMBERS, "episodes")}
        numbers |= {"converged": int(self.converged), "sound": int(self.method.sound), "kappa": self.kappa}
        return numbers if self.inconclusive is None else numbers | {"inconclusive": self.inconclusive}

    def __str__(self) -> str:
        last = self.looks[-1]
        estimate, interval = shown(last.estimate, last.lower, last.upper)
        inconclusive = f", {self.inconclusive:,} of them inconclusive" if self.inconclusive else ""
        return (
            f"{self.label} {estimate}, in {interval} with "
            f"{_percent(1 - self.kappa)} confidence ({last.episodes:,} episodes{inconclusive}; {last.method}, "
            f"{'sound' if self.method.sound else 'not sound'}{'' if self.converged else '; not converged'})"
        )


def make_result(findings: Sequence[Finding], settings: SmcSettings, scope: Scope | None, ending: str) -> Result:
    """`ending` is what stopped the run early, if anything did."""
    from pandas import DataFrame

    verdict, sentences = _decision(findings[0])
    sentences += [f"{text[0].upper()}{text[1:]}." for text in map(str, findings)]
    if ending:
        sentences.append(f"Stopped early by {ending}. To go on, set smc.resume to this run's folder.")
    numbers = {one.prefix + name: value for one in findings for name, value in one.numbers().items()}
    estimates = [
        {"property": one.name, "statistic": one.label, **one.numbers(), "method": one.looks[-1].method}
        for one in findings
    ]
    return Result(
        " ".join(sentences),
        verdict,
        scope,
        metrics={name: value for name, value in numbers.items() if not math.isnan(value)},
        curves={one.prefix + f"running_{name}": _curve(one, name) for one in findings for name in _NUMBERS},
        tables={
            "estimates": DataFrame(estimates),
            "convergence": DataFrame(
                [{"property": one.name, **look._asdict()} for one in findings for look in one.looks]
            ),
        },
        figures={"convergence": partial(_plot, findings)},
        assumptions=_assumptions(findings, settings),
    )


def samples_table(episodes: Ints, names: Sequence[str], values: Floats) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame({"episode": episodes, **dict(zip(names, values, strict=True))})


def _decision(main: Finding) -> tuple[Verdict | None, list[str]]:
    threshold = main.question.threshold
    if threshold is None:
        return None, []
    if not main.converged:
        return Verdict.UNKNOWN, [f"It is still open whether the violation probability is at most {threshold:g}."]
    verdict = Verdict.ACCEPTED if main.looks[-1].upper <= threshold else Verdict.REJECTED
    claim = "at most" if verdict is Verdict.ACCEPTED else "above"
    return verdict, [
        f"The violation probability is {claim} {threshold:g}; the test errs with probability at most {main.kappa:g}."
    ]


def _assumptions(findings: Sequence[Finding], settings: SmcSettings) -> list[str]:
    lines = ["Episodes are independent: the agent and the environment carry nothing over from one to the next."]
    if len(findings) > 1:
        total = sum(one.kappa for one in findings)
        together = f"all together with at least {_percent(max(0.0, 1 - total))}"
        hint = "" if settings.joint else " (see smc.joint)"
        lines.append(f"Each interval holds with its own confidence, and {together}{hint}.")
    for one in findings:
        low, high = one.question.bounds
        if not one.method.sound:
            lines.append(f"{one.name}: {one.method.name} is not sound. It may miss more often than kappa says.")
        elif not one.question.binomial and one.question.statistic != "quantile":
            lines.append(f"{one.name} is between {low:g} and {high:g} in every episode, also in those not seen.")
        if one.kappa > one.question.kappa:
            lines.append(
                f"{one.name}: the fixed run had kept all of kappa for its end, so stopping early raises the chance "
                f"of error from {one.question.kappa:g} to {one.kappa:g}."
            )
    return lines


def _percent(share: float) -> str:
    return f"{100 * share:.12g}%" if share > 0.999 else f"{100 * share:.4g}%"


def _curve(finding: Finding, name: str) -> Curve:
    looks = [look for look in finding.looks if math.isfinite(getattr(look, name))]
    return Curve(np.array([look.episodes for look in looks]), np.array([getattr(look, name) for look in looks]))


def _plot(findings: Sequence[Finding]) -> "Figure":
    columns = min(2, len(findings))
    figure, panels = new_figure(math.ceil(len(findings) / columns), columns)
    for panel, finding in zip(panels, findings, strict=False):
        _draw(panel, finding)
    for panel in panels[len(findings) :]:
        panel.set_visible(False)
    return figure


def _draw(panel: "Axes", finding: Finding) -> None:
    method, last = finding.method, finding.looks[-1]
    running = [look for look in finding.looks if look.method == method.running_name]
    meaning = "valid at all times" if method.sound else "not sound"
    episodes, lower, upper = ([getattr(look, name) for look in running] for name in ("episodes", "lower", "upper"))
    label = f"{method.running_name} ({meaning})"
    panel.fill_between(episodes, lower, upper, color=NEUTRAL, alpha=0.2, linewidth=0, label=label)
    curve = _curve(finding, "estimate")
    panel.plot(curve.steps, curve.values, color=NEUTRAL, label="estimate")
    answer = f"result: {last.method}, {_percent(1 - finding.kappa)}"
    panel.plot([last.episodes] * 2, [last.lower, last.upper], color="black", marker="_", markersize=9, label=answer)
    if finding.question.threshold is not None:
        panel.axhline(finding.question.threshold, color=UNSAFE, linestyle="--", label="threshold")
    # The first intervals span all that is possible, and would flatten the rest.
    late = [end for look in finding.looks if 30 * look.episodes >= last.episodes for end in (look.lower, look.upper)]
    if len(ends := {end for end in late if math.isfinite(end)}) > 1:
        margin = (max(ends) - min(ends)) / 20
        panel.set_ylim(min(ends) - margin, max(ends) + margin)
    panel.set(xlabel="episodes", ylabel=plain(finding.label), xscale="log" if last.episodes else "linear")
    panel.legend(fontsize="small")
