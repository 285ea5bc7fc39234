"""Follows one property through the episodes in index order, and stops at an exact episode.

When it looks at the samples depends on the samples alone, so batches and workers change nothing, not even rounding.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from saferl.core.arrays import Floats
from saferl.core.errors import SafeRLError
from saferl.smc.methods import Method, Question, choose_method
from saferl.smc.tally import Interval, Tally

_FIRST_LOOK = 8
# The factors by which the number of episodes grows from one look to the next.
_LEAST_GROWTH, _MOST_GROWTH = 1.01, 1.25
_MOST_PENDING = 1 << 14


class SampleError(SafeRLError):
    def __init__(self, episode: int, problem: str) -> None:
        super().__init__(f"Episode {episode}: {problem}")
        self.episode, self.problem = episode, problem


class Look(NamedTuple):
    episodes: int
    estimate: float
    lower: float
    upper: float
    #: The method that gave this interval.
    method: str

    @property
    def half_width(self) -> float:
        return (self.upper - self.lower) / 2


@dataclass(frozen=True, eq=False)
class State:
    tally: Tally
    #: The samples since the last look.
    pending: Floats = field(default_factory=lambda: np.empty(0))
    next_look: int = _FIRST_LOOK
    plan_ended: bool = False
    looks: tuple[Look, ...] = ()


@dataclass(frozen=True, eq=False)
class Tracker:
    """Immutable, so that an interrupt at any moment leaves a consistent one behind."""

    name: str
    #: As first asked. It fixes the method, also for later resumes.
    planned: Question
    #: As asked now, perhaps with another epsilon.
    question: Question
    method: Method
    state: State

    @classmethod
    def start(cls, name: str, question: Question) -> "Tracker":
        return cls(name, question, question, choose_method(question), State(question.empty_tally()))

    @property
    def count(self) -> int:
        return self.state.tally.count + len(self.state.pending)

    @property
    def has_goal(self) -> bool:
        """If not, it takes episodes for as long as others need them."""
        return self.question.epsilon is not None or self._ends_with_plan

    @property
    def done(self) -> bool:
        if self._ends_with_plan:
            return self.state.plan_ended
        looks = self.state.looks
        return bool(looks) and not len(self.state.pending) and self._is_accurate(looks[-1])

    @property
    def converged(self) -> bool:
        return self.done and (self.question.epsilon is None or self.shortfall(self.state.looks[-1]) <= 1)

    def latest(self) -> Look:
        """The interval that is valid now, whatever made the run stop here."""
        if not self.count:
            return Look(0, math.nan, *self.question.bounds, self.method.running_name)
        if len(self.state.pending):
            return self._look(self.state.tally.plus(self.state.pending), None)
        return self.state.looks[-1]

    def fed(self, values: Floats) -> "Tracker":
        """After as many as it needs of `values`, which are those of the episodes from `count` on."""
        tracker = self
        while len(values) and not tracker.done:
            part, plan_ends = tracker._next_part(values)
            tracker, values = tracker._with(part, plan_ends), values[len(part) :]
        return tracker

    @property
    def _ends_with_plan(self) -> bool:
        return self.question.size is not None or self.question.threshold is not None

    def _next_part(self, values: Floats) -> tuple[Floats, bool]:
        """The values up to the next look or the plan's end, and whether the plan ends there."""
        state, plan = self.state, self.method.plan
        part = values[: state.next_look - self.count]
        faults = ~(np.isfinite(part) & (self.question.bounds.lower <= part) & (part <= self.question.bounds.upper))
        if self.question.binomial:
            faults |= (part != 0) & (part != 1)
        if faults[0]:
            raise self._fault(float(part[0]))
        # A fault counts only once it is reached, since the run may end before it.
        part = part[: faults.argmax()] if faults.any() else part
        if plan is None or state.plan_ended:
            return part, False
        hits = state.tally.total + state.pending.sum() + part.cumsum()
        ends = plan.ends(self.count + np.arange(1.0, len(part) + 1), hits)
        return (part[: ends.argmax() + 1], True) if ends.any() else (part, False)

    def _with(self, part: Floats, plan_ends: bool) -> "Tracker":
        state = self.state
        pending = np.concatenate([state.pending, part])
        if not plan_ends and self.count + len(part) < state.next_look:
            return replace(self, state=replace(state, pending=pending))
        tally = state.tally.plus(pending)
        look = self._look(tally, self.method.plan.interval(tally) if plan_ends and self.method.plan else None)
        # No interval narrows much faster than 1/n, so looking sooner than this would seldom end the run.
        growth = min(max(self.shortfall(look), _LEAST_GROWTH), _MOST_GROWTH)
        next_look = min(math.ceil(tally.count * growth), tally.count + _MOST_PENDING)
        # Thinning the history keeps it logarithmic in the number of episodes.
        crowded = len(state.looks) > 1 and tally.count < _LEAST_GROWTH**2 * state.looks[-2].episodes
        looks = (*(state.looks[:-1] if crowded else state.looks), look)
        return replace(self, state=State(tally, np.empty(0), next_look, state.plan_ended or plan_ends, looks))

    def _look(self, tally: Tally, planned: Interval | None) -> Look:
        name = self.method.running_name if planned is None else self.method.name
        return Look(tally.count, self.question.estimate(tally), *(planned or self.method.running(tally)), name)

    def _is_accurate(self, look: Look) -> bool:
        return look.episodes >= self.method.fewest and self.shortfall(look) <= 1

    def shortfall(self, look: Look) -> float:
        """The half-width as a multiple of the wanted one."""
        wanted = (self.question.epsilon or 0.0) * (abs(look.estimate) if self.question.relative else 1)
        return look.half_width / wanted if wanted else math.inf

    def _fault(self, value: float) -> SampleError:
        key, (low, high) = self.question.key, self.question.bounds
        if not math.isfinite(value):
            problem = "which is not a finite number. Check the signals that it reads"
        elif self.question.binomial:
            problem = f"but {key}.binomial promises 0 or 1. Set {key}.bounds instead"
        else:
            problem = f"outside its bounds [{low:g}, {high:g}]. Widen {key}.bounds"
        return SampleError(self.count, f"the property '{self.name}' is {value!r}, {problem}.")


def feed_all(trackers: tuple[Tracker, ...], first: int, values: Floats) -> tuple[Tracker, ...]:
    """`values` has a row for each tracker and starts at episode `first`. One that is further on skips ahead."""
    fed = [
        one.fed(row[one.count - first :]) if one.has_goal else one for one, row in zip(trackers, values, strict=True)
    ]
    end = max(one.count for one in fed if one.has_goal)
    return tuple(
        one if one.has_goal else one.fed(row[one.count - first : end - first])
        for one, row in zip(fed, values, strict=True)
    )
