"""Every verifier against brute force and the others, on random loops, at thresholds on both sides of the truth.

No prover may use simulation here, since a counterexample would hide a bad bound.
"""

import math
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from saferl.bounds.crown import Crown
from saferl.core.errors import SafeRLError
from saferl.rollout.lattice import Lattice, suggested_coordinates
from saferl.rollout.loop import Loop
from saferl.rollout.proof_problem import Problem
from saferl.spec.parser import parse
from saferl.verify.decide import BoundsDecider, Decider
from saferl.verify.falsify import Falsifier
from saferl.verify.pieces import Stepper
from saferl.verify.reach.certificate import Certificate
from saferl.verify.reach.checker import NotShownError, check
from saferl.verify.reach.closure import Closure, Ending
from saferl.verify.reach.invariant import Invariant
from saferl.verify.regions import Region
from saferl.verify.settings import SmtSettings
from tests.soundness import worlds
from tests.soundness.worlds import pick
from tests.spec import definition

# How much looser than the worst trace of the brute force each threshold is. The first is violated.
SLACKS = {"violated": 0.0, "within 1e-4": 1e-4, "within 0.03": 0.03}


class Case:
    def __init__(self, seed, horizons, *, totals):
        self.seed, self.rng = seed, (rng := np.random.default_rng(seed))
        self.world = world = worlds.World(rng, max_steps=pick(rng, [2, 3, 40]))
        self.loop = Loop(world.env, worlds.random_agent(rng, world), worlds.random_disturbance(rng))
        self.horizon = horizon = pick(rng, horizons)
        steps = min(horizon, world.max_steps) if horizon else 30
        traces = worlds.brute_force(rng, world, self.loop, steps, time_limit=bool(horizon))
        self.formulas = None
        while self.formulas is None:
            formula = worlds.random_formula(rng, world, traces, clock=bool(horizon), totals=totals)
            if found := worlds.boundary(formula, traces):
                limit, looser = found
                self.formulas = {
                    name: worlds.with_limit(formula, float(limit + looser * slack)) for name, slack in SLACKS.items()
                }
        self.region = Region("the start box", world.env.model.start)

    def problem(self, name):
        formula = parse(definition.text(self.formulas[name]))
        return Problem(self.world.env, formula, self.loop.disturbance, self.horizon, "the test")

    def problems(self):
        """A looser threshold may leave a formula that nothing can violate, which is refused."""
        for name in SLACKS:
            try:
                yield name, self.problem(name)
            except SafeRLError as refusal:
                assert name != "violated" and "vacuous" in str(refusal), self.seed

    def verdict(self, name, counterexample, proved):
        """Fails on an answer that the brute force or the definition contradicts."""
        assert not (proved and name == "violated"), (self.seed, self.formulas[name])
        assert not counterexample or worlds.really_violates(self.world, self.formulas[name], counterexample), self.seed
        return "violated" if counterexample else "proved" if proved else "unknown"

    def decide(self, name, decider, seconds):
        (finding,) = decider.decide([self.region], time.monotonic() + seconds)
        return self.verdict(name, finding.counterexample, finding.verdict == "proved")

    def sample(self, name, problem):
        falsifier = Falsifier(self.loop, problem.formula, [self.region.box], problem.horizon, self.seed)
        falsifier.search(math.inf, episodes=256, rounds=3)
        return self.verdict(name, falsifier.found.get(0), False)

    def certify(self, problem, threads):
        """On a coarse grid, and with so little patience that the cells carry the proof."""
        lattice = Lattice(suggested_coordinates(problem.model) * pick(self.rng, [40, 150]))
        closure = Closure(Invariant(Stepper(problem, self.loop), lattice), self.region.box, pick(self.rng, [1, 2, 6]))
        ending = closure.run(threads, steps=20_000, deadline=math.inf, report=lambda cells: None)
        return Certificate.of(closure, self.loop.policy) if ending is Ending.CLOSED else None

    def accepts(self, certificate, problem, threads):
        try:
            check(certificate, Stepper(problem, self.loop), self.region.box, threads, math.inf)
        except NotShownError:
            return False
        return True


def test_bounded_verdicts_agree_with_brute_force_and_each_other(seeds):
    counts = Counter()
    for seed in seeds(20):
        case = Case(seed, [1, 2, 3], totals=True)
        settings = SmtSettings(falsify=False, **pick(case.rng, [{"presolve": False}, {"splits": 0}, {"splits": 3}]))
        crown = partial(Crown, method=pick(case.rng, ["interval", "crown", "crown", "alpha"]))
        for name, problem in case.problems():
            bounds = partial(BoundsDecider, case.loop, problem, seed, falsify=False)
            verdicts = {
                "sampling": case.sample(name, problem),
                "affine": case.decide(name, bounds(splits=8), 30),
                "crown": case.decide(name, bounds(splits=3, bounder=crown), 30),
                "smt": case.decide(name, Decider(case.loop, problem, settings, seed), 1),
            }
            assert not {"proved", "violated"} <= set(verdicts.values()), (seed, name, verdicts)
            counts.update((verifier, name, verdict) for verifier, verdict in verdicts.items())
    print(*sorted(counts.items()), sep="\n")
    half = len(seeds(20)) / 2
    assert all(counts[verifier, "within 1e-4", "proved"] > half for verifier in ("affine", "crown", "smt"))
    assert all(counts[verifier, "violated", "violated"] > half for verifier in ("sampling", "smt"))


def test_invariants_and_their_checker_agree_with_brute_force(seeds):
    counts = Counter()
    with ThreadPoolExecutor(1) as threads:
        for seed in seeds(16):
            case = Case(10**6 + seed, [None, None, 3, 8], totals=False)
            violated = case.problem("violated")
            for name, problem in case.problems():
                certificate = case.certify(problem, threads)
                counts[name, case.verdict(name, None, certificate is not None)] += 1
                if certificate is not None:
                    assert case.accepts(certificate, problem, threads), seed
                    assert not case.accepts(certificate, violated, threads), seed
    print(*sorted(counts.items()), sep="\n")
    assert counts["within 1e-4", "proved"] > len(seeds(16)) / 3
