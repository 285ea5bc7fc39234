"""Decides boxes for a fixed horizon: simulation for counterexamples, then bounds, then Z3 for what remains."""

import time
from collections.abc import Sequence

import numpy as np

from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.progress import progress
from saferl.core.result import Verdict
from saferl.rollout.agreement import check_before_proof
from saferl.rollout.loop import Loop
from saferl.rollout.proof_problem import Problem
from saferl.verify.branch import BranchAndBound, Doubt
from saferl.verify.controller import Bounder
from saferl.verify.falsify import Falsifier
from saferl.verify.pieces import ANY_ACTION, Stepper
from saferl.verify.regions import Finding, Region
from saferl.verify.settings import SmtSettings
from saferl.verify.smt.query import Question, ask
from saferl.verify.smt.smtlib import Query, UnboundedError

# (segments, tolerance) of the enclosures of curved functions. A model that does not replay gets the next.
_PRECISIONS = ((4, 1e-3), (16, 1e-4), (64, 1e-5))
# Keys tried for each of Z3's start states, if the agent or the disturbances are random.
_RANDOM_REPLAYS = 4096
_SLICE_SECONDS = 0.25
_TIMED_OUT = "the time ran out. Raise verifier.timeout, lower verifier.radius, or use verifier=reach for long horizons"
_UNBOUNDED = "some value is undefined or unbounded here (NaN, a division by zero, an action without limits)"
_NOT_REPLAYED = (
    "Z3 found a violation that did not replay. The margin is within rounding or the enclosures, or it takes an "
    "unlikely choice of actions or noise. Loosen the formula, or raise verifier.splits"
)
_TOO_LOOSE = (
    "the bounds stay too loose, and no counterexample was found. Raise verifier.splits, choose a tighter "
    "verifier.method, or use verifier=smt"
)


class BoundsDecider:
    """Simulation and bounds alone. What is still doubtful after `splits` halvings is unknown."""

    def __init__(
        self, loop: Loop, problem: Problem, seed: int, *, splits: int, falsify: bool, bounder: Bounder | None = None
    ) -> None:
        self._loop = loop
        self._problem = problem
        self._seed = seed
        self._splits = splits
        self._falsify = falsify
        self.stepper = Stepper(problem, loop, bounder)
        self.steps_bounded = 0
        #: Whether some proved region has traces that still owe something at the horizon.
        self.unfinished = False

    def decide(self, regions: Sequence[Region], deadline: float) -> list[Finding]:
        boxes = [region.box for region in regions]
        check_before_proof(self._loop, self._problem, boxes, self._seed)
        self._falsifier = Falsifier(self._loop, self._problem.formula, boxes, self._problem.horizon, self._seed)
        self._deadline = deadline
        self._reasons: dict[int, str] = {}
        self._open = np.ones(len(boxes), bool)
        if self._falsify:
            self._falsifier.search(deadline)
            self._open[list(self._falsifier.found)] = False
        proved = self._bound(regions).tolist()
        return [self._finding(index, region, proved[index]) for index, region in enumerate(regions)]

    def _finding(self, index: int, region: Region, proved: bool) -> Finding:
        if index in self._falsifier.found:
            return Finding(region, Verdict.VIOLATED, counterexample=self._falsifier.found[index])
        if proved:
            return Finding(region, Verdict.PROVED)
        return Finding(region, Verdict.UNKNOWN, self._reasons.get(index, _TIMED_OUT))

    def _bound(self, regions: Sequence[Region]) -> Bools:
        search = BranchAndBound(
            self.stepper,
            [region.box for region in regions],
            splits=self._splits,
            try_points=self._try_points if self._falsify else lambda regions, points: None,
            refute=self._refute,
            is_open=self._open,
        )
        with progress("boxes decided", len(regions)) as advance:
            decided = 0
            while True:
                proved = search.run(min(self._deadline, time.monotonic() + _SLICE_SECONDS))
                earlier, decided = decided, int(np.sum(proved | ~self._open))
                advance(decided - earlier)
                if decided == len(regions) or time.monotonic() >= self._deadline:
                    break
        self.steps_bounded += search.steps_bounded
        self.unfinished |= bool(np.any(search.unfinished & proved))
        return proved

    def _try_points(self, regions: Ints, points: Floats) -> None:
        self._falsifier.try_points(regions, points)
        self._open[list(self._falsifier.found)] = False

    def _refute(self, doubt: Doubt) -> bool:
        self._reasons[doubt.region] = _TOO_LOOSE
        return False


class Decider(BoundsDecider):
    def __init__(self, loop: Loop, problem: Problem, settings: SmtSettings, seed: int) -> None:
        super().__init__(loop, problem, seed, splits=settings.splits, falsify=settings.falsify)
        self._settings = settings
        self.z3_queries = 0
        #: What Z3 was asked, if `export` is set.
        self.asked: list[Question] = []

    def question(self, doubt: Doubt, precision: int = 0) -> Question:
        segments, tolerance = _PRECISIONS[precision]
        query = Query(presolve=self._settings.presolve, segments=segments, tolerance=tolerance)
        return ask(self.stepper, doubt.box, doubt.actions, query)

    def _bound(self, regions: Sequence[Region]) -> Bools:
        if self._settings.presolve:
            return super()._bound(regions)
        horizon = self._problem.horizon or 0
        self.unfinished = self._may_owe(horizon)
        doubts = [Doubt(index, region.box, (ANY_ACTION,) * horizon, horizon) for index, region in enumerate(regions)]
        return np.array([self._open[doubt.region] and self._refute(doubt) for doubt in doubts], bool)

    def _may_owe(self, horizon: int) -> bool:
        """Without bounds, only the formula can tell whether something falls due after the horizon."""
        *_, last = self._problem.possible_readings(horizon)
        return bool(last.unfinished[0]) and horizon != self._problem.env.max_steps

    def _refute(self, doubt: Doubt) -> bool:
        """True if Z3 shows that there is no such trace."""
        for precision in range(len(_PRECISIONS)):
            if self._seconds_left() <= 0:
                break
            try:
                question = self.question(doubt, precision)
            except UnboundedError:
                self._reasons[doubt.region] = _UNBOUNDED
                return False
            self.z3_queries += 1
            self.asked += [question] if self._settings.export else []
            answer, start = question.solve(self._seconds_left())
            if start is None:
                return answer == "unsat"
            self._reasons[doubt.region] = _NOT_REPLAYED
            if self._replays(doubt, start):
                break
            if any(self._replays(doubt, clear) for clear in question.clear_starts(self._seconds_left() / 2)):
                break
        return False

    def _replays(self, doubt: Doubt, start: Floats) -> bool:
        count = 1 if self._loop.policy.deterministic and not self._loop.noise.every_step else _RANDOM_REPLAYS
        self._try_points(np.full(count, doubt.region), np.tile(start, (count, 1)))
        return doubt.region in self._falsifier.found

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()
