"""What is kept of a batch of episodes: a few numbers for each, and the traces of some."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from saferl.core.arrays import Array, Bools, Floats, Ints
from saferl.core.binomial import clopper_pearson
from saferl.core.shield import INTERVENED
from saferl.core.traces import Traces
from saferl.spec.formula import Evaluation, Formula
from saferl.spec.spec import Spec

#: The name of `spec.formula` among the formulas. No extra formula can have it.
MAIN = ""
#: Traces are kept up to this size in memory, however many are asked for.
MAX_TRACE_BYTES = 128 << 20
#: How many violating traces, and how many others, are drawn.
SHOWN = 20
#: The columns of the table of episodes that are sums, and the signal that each sums.
SUMS = {"return": "reward", "cost": "cost"}


def formulas_of(spec: Spec) -> dict[str, Formula]:
    return {MAIN: spec.formula, **spec.extra}


@dataclass(frozen=True, eq=False)
class Outcomes(Evaluation):
    """Of one formula, with one entry for each episode."""

    robustness: Floats
    evaluated_steps: Ints
    #: None unless the formula has a top-level `G`.
    violating_steps: Ints | None
    #: If the episodes are not, they support no interval but [0, 1].
    independent: bool = True

    @classmethod
    def of(cls, formula: Formula, traces: Traces) -> "Outcomes":
        return cls(
            **vars(formula.evaluate(traces)),
            robustness=formula.robustness(traces),
            evaluated_steps=traces.steps + 1 - formula.first_position(traces.step_signals),
            violating_steps=formula.violating_steps(traces),
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        present = [{name: value for name, value in vars(part).items() if np.ndim(value)} for part in parts]
        joined = join_columns(present)
        return cls(violating_steps=joined.pop("violating_steps", None), independent=parts[0].independent, **joined)

    @property
    def satisfaction_rate(self) -> float:
        """Among the decided episodes. NaN if there is none."""
        return float(self.satisfied[self.decided].mean()) if self.decided.any() else np.nan

    @property
    def interval(self) -> tuple[float, float]:
        """Holds the probability of satisfaction with 95% confidence, however undecided episodes would have ended."""
        if not self.independent:
            return 0.0, 1.0
        lower, upper = clopper_pearson(
            [np.sum(self.satisfied & self.decided), np.sum(~self.violated)], len(self.decided)
        )
        return float(lower[0]), float(upper[1])

    @property
    def step_violation_rate(self) -> float | None:
        return None if self.violating_steps is None else float(self.violating_steps.sum() / self.evaluated_steps.sum())


@dataclass(frozen=True, eq=False)
class Sample:
    """Some traces, in the order of their episodes."""

    traces: Traces
    #: 0 where `spec.formula` is violated, 1 where only an extra formula is, and otherwise 2.
    rank: Ints

    @property
    def violated(self) -> Bools:
        return np.equal(self.rank, 0)

    def worst(self, count: int) -> Ints:
        """The places of the traces to save."""
        chosen = np.argsort(self.rank, kind="stable")[:count]
        sizes = 8 * len(self.traces.signals) * (self.traces.steps[chosen] + 1)
        return np.sort(chosen[np.cumsum(sizes) - sizes < MAX_TRACE_BYTES])

    def shown(self) -> Ints:
        """The places of the traces to draw."""
        return np.union1d(np.flatnonzero(self.violated)[:SHOWN], np.flatnonzero(~self.violated)[:SHOWN])

    def thinned(self, count: int) -> "Sample":
        kept = np.union1d(self.worst(count), self.shown())
        return Sample(self.traces.select(kept), self.rank[kept])

    def followed_by(self, later: "Sample") -> "Sample":
        return Sample(Traces.concatenate([self.traces, later.traces]), np.concatenate([self.rank, later.rank]))


@dataclass(frozen=True, eq=False)
class Findings:
    #: What describes an episode whatever the formula, by column of the table.
    columns: Mapping[str, Array]
    outcomes: Mapping[str, Outcomes]

    @classmethod
    def concatenate(cls, parts: Sequence["Findings"]) -> "Findings":
        outcomes = {name: Outcomes.concatenate([part.outcomes[name] for part in parts]) for name in parts[0].outcomes}
        return cls(join_columns([part.columns for part in parts]), outcomes)

    def dependent(self) -> "Findings":
        return replace(self, outcomes={name: replace(one, independent=False) for name, one in self.outcomes.items()})


def examine(spec: Spec, max_traces: int, traces: Traces) -> tuple[Findings, Sample]:
    outcomes = {name: Outcomes.of(formula, traces) for name, formula in formulas_of(spec).items()}
    columns: dict[str, Array] = {"episode": traces.episodes, "steps": traces.steps, "finished": traces.finished}
    if "terminated" in traces.signals:
        columns["terminated"] = traces.final("terminated") > 0
    columns |= {column: traces.total(signal) for column, signal in SUMS.items() if signal in traces.signals}
    if INTERVENED in traces.signals:
        columns["interventions"] = traces.total(INTERVENED).astype(np.int64)
    any_violated = np.any([one.violated for one in outcomes.values()], axis=0)
    rank = 2 - any_violated.astype(np.int64) - outcomes[MAIN].violated
    return Findings(columns, outcomes), Sample(traces, rank).thinned(max_traces)


def join_columns(parts: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
