"""The probability of a failure too rare for ordinary sampling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from saferl.core.arrays import Floats
from saferl.core.counterexample import Counterexample
from saferl.core.errors import require
from saferl.core.progress import progress
from saferl.core.result import Result
from saferl.envs.environment import DEPENDENT_EPISODES, Environment
from saferl.rollout.agreement import check_agreement
from saferl.rollout.loop import Loop
from saferl.rollout.noise import Noise
from saferl.rollout.script import Layout
from saferl.rollout.settings import Disturbance
from saferl.search.problem import StressProblem, generator_for, horizon_of
from saferl.smc.rare_centres import failing, find_centres, refined
from saferl.smc.rare_importance import Mixture, fit_mixture, importance
from saferl.smc.rare_report import describe
from saferl.smc.rare_sampler import Estimate, Sampler
from saferl.smc.rare_settings import RareSettings
from saferl.smc.rare_splitting import Pilot, find_levels, split, typical_failures, with_sudden_check
from saferl.spec.spec import Spec

_LEVELS_SHARE = 0.125
_CENTRES_SHARE = 0.17
_MIXTURE_SHARE = 0.2
_GIVEN_SHARE = 0.05
_PROBES_SHARE = 0.01
# From this share of failures on, ordinary sampling is precise, and its interval is sound.
_COMMON = 0.03
# With so many failures, it gives a narrower sound interval than splitting.
_ENOUGH_FAILURES = 40
# A centre with more numbers than this cannot be fitted well enough from a pilot.
_LARGEST_SIZE = 150


def check_rare(env: Environment, spec: Spec, disturbance: Disturbance, settings: RareSettings) -> None:
    env.check_signals(spec.formula.signals)
    require(not env.carries_over, DEPENDENT_EPISODES)
    size = Layout(env, Noise(disturbance, env)).size(horizon_of(env, None, "env.max_steps"))
    require(
        size > 0 or settings.method != "importance",
        f"Importance sampling needs a grey box, and {env.name} offers only seeds. Use smc.method=splitting.",
    )


def rare(
    loop: Loop, spec: Spec, settings: RareSettings, *, seed: int = 0, workers: int | None = None,
    failures: Sequence[Counterexample] = (),
) -> Result:  # fmt: skip
    """`failures`, from stress testing the same loop, show importance sampling where to look."""
    check_rare(loop.env, spec, loop.disturbance, settings)
    problem = StressProblem(loop, spec.formula, workers=workers)
    if problem.compiled:
        check_agreement(loop)
    with progress("smc: episodes", settings.max_episodes) as advance:
        sampler = Sampler(problem, generator_for(seed, "smc/rare"), advance)
        method, estimate = _estimate(sampler, settings, _normals_of(failures, problem))
    result = describe(estimate, method, _blind_spot(problem, method), settings, sampler.episodes)
    return replace(result, scope=loop.scope(compiled=problem.compiled and loop.env.model is not None))


def _normals_of(failures: Sequence[Counterexample], problem: StressProblem) -> Floats:
    """Those that were found under other disturbances do not fit, and are left out."""
    scripts = [failure.script for failure in failures if failure.script]
    fitting = [
        normals for normals, seeds in scripts if len(normals) == problem.layout.size(len(seeds) - 1) <= problem.size
    ]
    return np.reshape([np.pad(row, (0, problem.size - len(row))) for row in fitting], (len(fitting), problem.size))


def _estimate(sampler: Sampler, settings: RareSettings, given: Floats) -> tuple[str, Estimate]:
    problem, budget, kappa = sampler.problem, settings.max_episodes, settings.kappa
    pilot = find_levels(sampler, int(budget * _LEVELS_SHARE))
    method = _automatic(sampler, pilot, given, budget) if settings.method == "auto" else settings.method
    if method == "splitting" and len(pilot.failures):
        probes = int(budget * _PROBES_SHARE) * (problem.size > 0)
        estimate = split(sampler, pilot, budget - sampler.episodes - probes, kappa)
        return method, with_sudden_check(sampler, estimate, probes)
    if method == "importance":
        typical = failing(sampler, typical_failures(sampler, pilot, int(budget * _LEVELS_SHARE)))
        centres, ended = find_centres(sampler, given, typical, int(budget * _CENTRES_SHARE))
        if len(centres):
            mixture = fit_mixture(sampler, centres, typical, int(budget * _MIXTURE_SHARE), settings.defensive)
            estimate = importance(sampler, mixture, typical, budget - sampler.episodes, kappa)
            diagnostics = {**estimate.diagnostics, "search_ended": int(ended)}
            return method, replace(estimate, asymptotic=estimate.asymptotic if ended else None, diagnostics=diagnostics)
    ordinary = Mixture(np.zeros((1, problem.size)), np.ones(1))
    return "ordinary", importance(sampler, ordinary, given[:0], budget - sampler.episodes, kappa)


def _automatic(sampler: Sampler, pilot: Pilot, given: Floats, budget: int) -> str:
    problem = sampler.problem
    if pilot.share >= _COMMON:
        return "ordinary"
    if 0 < problem.size <= _LARGEST_SIZE and not problem.seeded_steps:
        return "importance"
    if pilot.guess * budget >= _ENOUGH_FAILURES:
        return "ordinary"
    # Levels follow the distance, and so can lead past a likelier way of failing that stress testing has found.
    sizes = np.linalg.norm(refined(sampler, given, int(budget * _GIVEN_SHARE)), axis=1) if problem.size else []
    return "importance" if ndtr(-np.min(sizes, initial=np.inf)) > pilot.guess else "splitting"


def _blind_spot(problem: StressProblem, method: str) -> str:
    """Why the search for other ways of failing was no thorough one. Empty if it was."""
    if not problem.transparent:
        return "a sudden fault may hide in random numbers that the loop keeps to itself"
    if method == "splitting":
        return "splitting can miss a way of failing that the distance does not announce"
    return f"{problem.size:,} numbers an episode are too many to search" * (problem.size > _LARGEST_SIZE)
