"""Which positions of recorded episodes are followed by an unsafe step."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from saferl.core.arrays import Bools, Ints
from saferl.core.errors import require
from saferl.core.traces import Traces
from saferl.risk.rates import KAPPA
from saferl.risk.settings import Event
from saferl.spec.formula import Formula

#: Every so-manyth episode is held out of each fit, and only measures its error.
HELD_OUT_EVERY = 4
_ENDINGS = ("terminated", "truncated")


@dataclass(frozen=True, eq=False)
class Labels:
    """Each array has one entry for each position of `traces`."""

    traces: Traces
    event: Event
    horizon: int
    #: The step that led here was unsafe.
    unsafe: Bools
    #: One of the next `horizon` steps is unsafe.
    ahead: Bools
    #: False where the record cannot tell `ahead`, or where nothing is left to predict.
    known: Bools
    #: Whether the episodes are. If not, they support no interval but [0, 1].
    independent: bool = True

    @property
    def episode(self) -> Ints:
        """The place of each position's trace."""
        return np.repeat(np.arange(len(self.traces)), self.traces.steps + 1)

    @property
    def held_out(self) -> Bools:
        return np.equal(self.episode % HELD_OUT_EVERY, HELD_OUT_EVERY - 1)

    @property
    def kappa(self) -> float:
        """The chance that an interval may miss."""
        return KAPPA * self.independent

    @property
    def meaning(self) -> str:
        return f"a {self.event} within {self.horizon} step{'s' * (self.horizon != 1)}"


def choose_event(event: Event | None, formula: Formula, signals: Collection[str]) -> Event:
    event = event or ("cost" if "cost" in formula.signals else "violation")
    require(
        event != "cost" or "cost" in signals,
        "risk.event=cost needs a cost, and there is none. Set env.cost_key, or state spec.formula for its violation.",
    )
    return event


def label_signals(event: Event, formula: Formula) -> list[str]:
    return [*(["cost"] if event == "cost" else sorted(formula.signals)), *_ENDINGS]


def state_signals(signals: Iterable[str], step_signals: Collection[str]) -> list[str]:
    """Those that features may read: they have a value at every position, before the next action is chosen."""
    return [name for name in signals if name not in step_signals and name not in (*_ENDINGS, "step", "cost")]


def cut_off(traces: Traces) -> Bools:
    """The traces that a time limit or the recording ended. What would have come next is not known."""
    terminated, truncated = (
        traces.final(name) > 0 if name in traces.signals else np.zeros(len(traces), bool) for name in _ENDINGS
    )
    return ~terminated & (truncated | ~traces.finished)


def label(traces: Traces, event: Event, formula: Formula, horizon: int) -> Labels:
    positions, lengths, cut = traces.positions, traces.steps + 1, cut_off(traces)
    last = np.repeat(traces.steps, lengths)
    if event == "cost":
        require(not np.isnan(traces["cost"][positions > 0]).any(), "risk.event=cost needs a cost at every step.")
        unsafe, stop = traces["cost"] > 0, last
    else:
        evaluation = formula.evaluate(traces)
        stop = np.repeat(np.where(evaluation.violated, evaluation.violation_step, traces.steps), lengths)
        unsafe = np.repeat(evaluation.violated, lengths) & (positions == stop)
    so_far, entries = np.cumsum(unsafe), np.arange(len(unsafe))
    ahead = so_far[entries + np.minimum(horizon, last - positions)] > so_far
    # A window that passes the cut is dropped whatever it holds: to keep those with an unsafe step would overstate the
    # risk. For the same reason, episodes that end by themselves lose the windows that the time limit would have cut.
    limit = np.where(cut, traces.steps, traces.steps.max() if cut.any() else np.inf)
    known = (positions < stop) & (positions + horizon <= np.repeat(limit, lengths))
    return Labels(traces, event, horizon, unsafe, ahead, known)
