"""Which method answers a question, and how it spends kappa."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from saferl.core.errors import SafeRLError, require
from saferl.smc import classical, tails
from saferl.smc.betting import Bets, ThresholdTest, betting
from saferl.smc.stopping import MOST_SAMPLES, FixedSize, InverseBinomial, Plan, SequentialClopperPearson
from saferl.smc.tally import UNIT, Interval, Tally

#: The share of kappa that a planned rule leaves to a confidence sequence, which answers wherever the plan does not end.
RESERVE = 0.2
# In `betting_bentkus`, the share of kappa for the bound that serves high variance. The bets then lean to low variance.
_BENTKUS_SHARE, _LARGER_STAKES = 0.4, 0.9
# Tunes the bets where no accuracy is asked for, as a share of the range.
_USUAL_EPSILON = 0.02
_FEWEST_FOR_APPROXIMATE = 100


class _Estimator(Protocol):
    def __call__(self, tally: Tally, kappa: float) -> Interval: ...


_APPROXIMATE: dict[str, _Estimator] = {
    "wilson": classical.wilson,
    "normal": classical.normal,
    "student_t": classical.student_t,
    "sequential_student_t": classical.student_t,
    "chow_robbins": classical.chow_robbins,
}
_FIXED_SIZE: dict[str, _Estimator] = {
    "clopper_pearson": classical.clopper_pearson,
    "hoeffding": classical.hoeffding,
    "dkw": tails.dkw,
}
_BINOMIAL_ONLY = ("clopper_pearson", "sequential_clopper_pearson", "inverse_binomial", "wilson")


@dataclass(frozen=True, kw_only=True)
class Question:
    """What is asked about one property. Its method depends on nothing else, and so not on the samples."""

    #: The settings' prefix, for messages.
    key: str = "smc"
    bounds: Interval = UNIT
    binomial: bool = False
    statistic: str = "mean"
    level: float = 0.05
    tail: str = "lower"
    kappa: float = 0.05
    epsilon: float | None = None
    relative: bool = False
    #: The number of samples, if it is fixed.
    size: int | None = None
    #: Whether a run of fixed size has a time limit.
    may_stop_early: bool = False
    threshold: float | None = None
    sound: bool = True
    method: str = "auto"

    def estimate(self, tally: Tally) -> float:
        if self.statistic == "mean" or not tally.count:
            return tally.mean
        of_lower_tail = tails.sample_quantile if self.statistic == "quantile" else tails.sample_cvar
        return (
            of_lower_tail(tally, self.level) if self.tail == "lower" else -of_lower_tail(tally.mirrored(), self.level)
        )

    def empty_tally(self) -> Tally:
        # Betting is slow on many buckets, and loses nothing to speak of on few. Bands round to a bucket's end.
        return Tally(self.bounds, 1 << 10 if self.statistic == "mean" and self.method != "dkw" else 1 << 14)


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    #: The interval at any point other than the plan's end. For a sound method it holds at all of them together.
    running: Callable[[Tally], Interval]
    running_name: str
    plan: Plan | None = None
    sound: bool = True
    #: The running interval ends no run before so many samples.
    fewest: int = 1
    #: What the running interval spends beyond kappa. A fixed run without a time limit has reserved nothing for it.
    overdraft: float = 0.0


def choose_method(question: Question) -> Method:
    if question.threshold is not None:
        test = ThresholdTest(question.threshold, question.kappa)
        return Method("betting_test", test.running, "betting_test", test)
    if question.statistic != "mean":
        return _for_tail(question)
    name = _automatic(question) if question.method == "auto" else question.method
    key, kappa = question.key, question.kappa
    require(
        question.binomial or name not in _BINOMIAL_ONLY,
        f"{key}.method={name} needs values that are 0 or 1. Set {key}.binomial=true if they are, or use method=auto.",
    )
    if name in _APPROXIMATE:
        interval = partial(_APPROXIMATE[name], kappa=kappa)
        plan = FixedSize(question.size, interval) if question.size else None
        return Method(name, interval, name, plan, sound=False, fewest=_FEWEST_FOR_APPROXIMATE)
    _require_bounds(question, f", or {key}.sound=false for an approximate interval")
    if name in ("betting", "ebstop"):
        always = _betting(question, kappa) if name == "betting" else partial(classical.ebstop, kappa=kappa)
        return Method(name, always, name, FixedSize(question.size, always) if question.size else None)
    if name == "betting_bentkus":
        return _betting_bentkus(question)
    running = _betting(question, RESERVE * kappa)
    if name in _FIXED_SIZE:
        return _of_fixed_size(question, name, _FIXED_SIZE[name], running, "betting")
    relative = name == "inverse_binomial"
    if question.size or question.epsilon is None or question.relative != relative:
        raise SafeRLError(
            f"{key}.method={name} needs a sequential run with {'a relative' if relative else 'an absolute'} "
            f"{key}.epsilon. Use method=auto."
        )
    rule = InverseBinomial if relative else SequentialClopperPearson
    return Method(name, running, "betting", rule(question.epsilon, (1 - RESERVE) * kappa))


def _automatic(question: Question) -> str:
    if not question.sound:
        if question.size or question.epsilon is None:
            return "wilson" if question.binomial else "student_t"
        return "chow_robbins" if question.binomial else "sequential_student_t"
    if question.binomial and question.size:
        return "clopper_pearson"
    if question.binomial and question.epsilon is not None:
        return "inverse_binomial" if question.relative else "sequential_clopper_pearson"
    return "betting_bentkus" if question.size or (question.epsilon and not question.relative) else "betting"


def _betting(question: Question, kappa: float, **shares: float) -> Callable[[Tally], Interval]:
    """The central stake is the best one for the wanted accuracy at the largest variance that the bounds allow."""
    if question.size:
        stake = 4 * classical.hoeffding_radius(question.size, kappa)
    elif question.epsilon is None:
        stake = 4 * _USUAL_EPSILON
    else:
        stake = question.epsilon if question.relative else 2 * question.epsilon / question.bounds.half_width
    return partial(betting, kappa=kappa, bets=Bets.around(stake, **shares))


def _betting_bentkus(question: Question) -> Method:
    """Betting, which low variance ends early, and one look by Bentkus's bound, which ends even the worst case."""
    kappa = _BENTKUS_SHARE * question.kappa
    running = _betting(question, question.kappa - kappa, larger=_LARGER_STAKES)
    size = question.size or _worst_case_size(question, "betting_bentkus", kappa)
    plan = FixedSize(size, lambda tally: running(tally).within(classical.bentkus(tally, kappa)))
    return Method("betting_bentkus", running, "betting", plan)


def _of_fixed_size(
    question: Question, name: str, estimator: _Estimator, running: Callable[[Tally], Interval], running_name: str
) -> Method:
    reserves = question.may_stop_early or not question.size
    kappa = question.kappa * (1 - RESERVE * reserves)
    size = question.size or _worst_case_size(question, name, kappa)
    plan = FixedSize(size, lambda tally: estimator(tally, kappa))
    return Method(name, running, running_name, plan, fewest=size, overdraft=0 if reserves else RESERVE * question.kappa)


def _worst_case_size(question: Question, name: str, kappa: float) -> int:
    """The size at which the interval is narrow enough whatever the samples are."""
    key, epsilon = question.key, question.epsilon or 0.0
    require(
        epsilon > 0 and not question.relative,
        f"{key}.method={name} must know its number of episodes in advance. Use smc=fixed, an absolute {key}.epsilon, "
        "or method=auto.",
    )
    if name == "betting_bentkus":
        return classical.bentkus_size(epsilon / (2 * question.bounds.half_width), kappa)
    size = min(MOST_SAMPLES, math.ceil(2 * math.log(2 / kappa) * (question.bounds.half_width / epsilon) ** 2) + 1)
    too_few = 0
    while name == "clopper_pearson" and size - too_few > 1:
        middle = (size + too_few) // 2
        if classical.clopper_pearson(Tally(count=middle, total=middle / 2), kappa).half_width <= epsilon:
            size = middle
        else:
            too_few = middle
    return size


def _for_tail(question: Question) -> Method:
    require(
        question.method == "auto",
        f"{question.key}.method={question.method} estimates a mean. With statistic={question.statistic}, use auto.",
    )
    name, of_lower_tail = (
        ("order_statistics", tails.quantile) if question.statistic == "quantile" else ("dkw", tails.dkw)
    )
    if question.statistic == "cvar":
        _require_bounds(question, "")

    def interval(tally: Tally, kappa: float, anytime: bool = False) -> Interval:
        if question.tail == "lower":
            return of_lower_tail(tally, kappa, question.level, anytime)
        return of_lower_tail(tally.mirrored(), kappa, question.level, anytime).mirrored()

    always = f"anytime_{name}"
    if not question.size:
        return Method(always, partial(interval, kappa=question.kappa, anytime=True), always)
    return _of_fixed_size(
        question, name, interval, partial(interval, kappa=RESERVE * question.kappa, anytime=True), always
    )


def _require_bounds(question: Question, alternative: str) -> None:
    require(
        math.isfinite(question.bounds.half_width),
        f"{question.key} has no finite bounds, and no sound method exists without them. Set {question.key}.bounds="
        f"[low,high] to the smallest and largest value that an episode can give{alternative}.",
    )
