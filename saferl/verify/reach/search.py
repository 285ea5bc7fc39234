"""Tries ever finer grids for a proof, and looks for counterexamples in between."""

import time
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from itertools import count

import numpy as np

from saferl.core.arrays import Floats
from saferl.core.box import Box
from saferl.core.counterexample import Counterexample
from saferl.core.errors import SafeRLError
from saferl.core.progress import progress
from saferl.core.traces import Traces
from saferl.envs.time_limit import with_time_limit
from saferl.rollout.engine import rollout
from saferl.rollout.lattice import Lattice, suggested_coordinates
from saferl.rollout.loop import Loop
from saferl.rollout.proof_problem import Problem
from saferl.verify.decide import BoundsDecider
from saferl.verify.falsify import Falsifier
from saferl.verify.pieces import Stepper
from saferl.verify.reach.closure import Closure, Ending
from saferl.verify.reach.invariant import Invariant
from saferl.verify.regions import Region

#: How far simulation looks when the claim is for all time.
LONG_HORIZON = 5000
_SAMPLED_EPISODES, _SAMPLED_STEPS = 200, 1000
# (steps, episodes a round, rounds): early failures are often narrow, and late ones common.
_SEARCHES = ((50, 4096, 10), (500, 512, 4), (LONG_HORIZON, 256, 1))
# The first grid puts this many cells on the box around the sampled states. Each later one has four times as many.
_FIRST_CELLS = 1 << 16
_MAX_FIRST_CELLS_AN_AXIS = 384
_PATIENCE = (16, 24, 32, 32, 48, 48, 64, 64)
# The pieces that the first attempt may advance; each later one gets four times as many.
_FIRST_STEPS = 1_000_000
_BOUNDED_SPLITS = 30
_START_PARTS = 8


def simulated_loop(loop: Loop, problem: Problem) -> Loop:
    """For all time, the loop without the time limit."""
    return loop if problem.horizon else replace(loop, env=with_time_limit(loop.env, LONG_HORIZON + 1))


class ReachSearch:
    def __init__(self, loop: Loop, problem: Problem, region: Region, seed: int, threads: Executor) -> None:
        self.stepper = Stepper(problem, loop)
        self._problem = problem
        self._region = region
        self._seed = seed
        self._threads = threads
        self.horizon = problem.horizon or LONG_HORIZON
        self.loop = simulated_loop(loop, problem)
        self.steps_bounded = 0

    @cached_property
    def sampled(self) -> Traces:
        names, box = self._problem.model.state_names, self._region.box
        fractions = np.random.default_rng(self._seed).uniform(-0.25, 1.25, (_SAMPLED_EPISODES, len(names)))
        return rollout(
            self.loop, _SAMPLED_EPISODES, seed=self._seed, stage="reach", signals=names, starts=box.at(fractions),
            horizon=min(self.horizon, _SAMPLED_STEPS), workers=1,
        )  # fmt: skip

    def attempts(self, deadline: float) -> Iterator[tuple[int, Closure, Ending]]:
        """Each level with its outcome. The first that closes is the last."""
        for level in range(len(_PATIENCE)):
            closure = self._closure(self.stepper, self._region.box, level)
            ending = self._run(closure, f"grid {level + 1}: cells", _FIRST_STEPS * 4**level, deadline)
            yield level, closure, ending
            if ending is Ending.CLOSED or time.monotonic() > deadline:
                return

    def falsify(self, effort: int, deadline: float) -> Counterexample | None:
        """Each `effort` searches afresh."""
        for steps, episodes, rounds in _SEARCHES:
            horizon = min(steps, self.horizon)
            falsifier = Falsifier(self.loop, self._problem.formula, [self._region.box], horizon, self._seed + effort)
            falsifier.search(deadline, episodes, rounds)
            if falsifier.found or horizon == self.horizon:
                return falsifier.found.get(0)
        return None

    def falsify_early(self, steps: int, deadline: float) -> Counterexample | None:
        """Branch and bound homes in on a violation within the first steps, however narrow it is."""
        if (problem := self._bounded(steps)) is None:
            return None
        decider = BoundsDecider(self.loop, problem, self._seed, splits=_BOUNDED_SPLITS, falsify=True)
        return decider.decide([self._region], deadline)[0].counterexample

    def steps_proved(self, level: int, deadline: float) -> int:
        """For how many steps the whole region can be proved by `deadline`. -1 if not even its own states are."""
        if (problem := self._bounded(self.horizon)) is None:
            return -1
        best = -1
        for each in range(level + 1):
            closure = self._closure(Stepper(problem, self.loop), self._region.box, each)
            ending = self._run(closure, "steps that can be proved: cells", np.inf, deadline)
            best = max(best, closure.steps_proved)
            if ending is not Ending.DOUBT:
                break
        return best

    def share_proved(self, level: int, deadline: float) -> float:
        """The share of the region's volume that can be proved for the whole horizon, in a few equal parts."""
        parts = [self._region.box]
        scale = np.abs(self._lattice(level).matrix).max(axis=0)
        while len(parts) < _START_PARTS and parts[0].radius.any():
            parts = [half for box in parts for half in _halves(box, int(np.argmax(box.radius * scale)))]
        proved = 0
        for left, box in zip(count(len(parts), -1), parts):
            until = time.monotonic() + (deadline - time.monotonic()) / left
            closure = self._closure(self.stepper, box, level)
            proved += self._run(closure, "parts of the start: cells", np.inf, until) is Ending.CLOSED
        return proved / len(parts)

    def _bounded(self, steps: int) -> Problem | None:
        """None if nothing can be violated that early."""
        try:
            return Problem(self.loop.env, self._problem.formula, self.loop.disturbance, max(steps, 1), "verifier=reach")
        except SafeRLError:
            return None

    def _closure(self, stepper: Stepper, box: Box, level: int) -> Closure:
        return Closure(Invariant(stepper, self._lattice(level)), box, _PATIENCE[level])

    def _run(self, closure: Closure, label: str, steps: float, deadline: float) -> Ending:
        with progress(label) as report:
            ending = closure.run(self._threads, steps=steps, deadline=deadline, report=report)
        self.steps_bounded += closure.steps_bounded
        return ending

    def _lattice(self, level: int) -> Lattice:
        size = self.stepper.dimensions
        cells = min(_FIRST_CELLS ** (1 / size), _MAX_FIRST_CELLS_AN_AXIS) * 4 ** (level / size)
        return Lattice(self._unit_coordinates * cells)

    @cached_property
    def _unit_coordinates(self) -> Floats:
        """The model's coordinates, scaled so that the sampled states span about 1 in each."""
        model = self._problem.model
        matrix = suggested_coordinates(model)
        states = np.nan_to_num([self.sampled[name] for name in model.state_names], posinf=0.0, neginf=0.0)
        # A loop that comes to rest, or starts from a point, still needs cells of some width.
        least = 0.05 * np.abs(matrix) @ model.domain.radius
        spans = np.maximum(np.ptp(matrix @ states, axis=1), least)
        return np.asarray(matrix / np.where(spans > 0, spans, 1.0)[:, None])


def _halves(box: Box, axis: int) -> tuple[Box, Box]:
    low, high = box.low.copy(), box.high.copy()
    low[axis] = high[axis] = box.center[axis]
    return Box(box.low, high), Box(low, box.high)
