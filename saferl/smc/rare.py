"""The probability of a failure too rare for ordinary sampling."""

from collections.abc import Sequence

import numpy as np

from saferl.core.arrays import Floats
from saferl.core.binomial import clopper_pearson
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
from saferl.smc.rare_importance import Mixture, failing, fit_mixture, importance
from saferl.smc.rare_sampler import Estimate, Sampler
from saferl.smc.rare_settings import RareSettings
from saferl.smc.rare_splitting import find_levels, split, typical_failures, with_sudden_check
from saferl.spec.spec import Spec

_LEVELS_SHARE = 0.125
_MIXTURE_SHARE = 0.2
_PROBES_SHARE = 0.01
# From this share of failures on, ordinary sampling is precise, and its interval is sound.
_COMMON = 0.03
# A centre with more numbers than this cannot be fitted well enough from a pilot.
_LARGEST_SIZE = 150
_METHODS = {"ordinary": "ordinary sampling", "importance": "importance sampling", "splitting": "multilevel splitting"}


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
    return _result(problem, settings, method, estimate, sampler.episodes)


def _normals_of(failures: Sequence[Counterexample], problem: StressProblem) -> Floats:
    """Those that were found under other disturbances do not fit, and are left out."""
    scripts = [failure.script for failure in failures if failure.script]
    fitting = [
        normals for normals, seeds in scripts if len(normals) == problem.layout.size(len(seeds) - 1) <= problem.size
    ]
    return np.reshape([np.pad(row, (0, problem.size - len(row))) for row in fitting], (len(fitting), problem.size))


def _estimate(sampler: Sampler, settings: RareSettings, given: Floats) -> tuple[str, Estimate]:
    problem, budget = sampler.problem, settings.max_episodes
    pilot = find_levels(sampler, int(budget * _LEVELS_SHARE))
    method: str = settings.method
    if method == "auto":
        grey = 0 < problem.size <= _LARGEST_SIZE and not problem.seeded_steps
        method = "ordinary" if pilot.share >= _COMMON else "importance" if grey else "splitting"
    if method == "splitting" and len(pilot.failures):
        probes = int(budget * _PROBES_SHARE) * (problem.size > 0)
        estimate = split(sampler, pilot, budget - sampler.episodes - probes, settings.kappa)
        return method, with_sudden_check(sampler, estimate, probes)
    mixture, typical = Mixture(np.zeros((1, problem.size)), np.ones(1)), np.empty((0, problem.size))
    if method == "importance":
        typical = failing(sampler, typical_failures(sampler, pilot, int(budget * _LEVELS_SHARE)))
        mixture = fit_mixture(sampler, given, typical, int(budget * _MIXTURE_SHARE), settings.defensive)
    method = method if len(mixture.centres) > 1 else "ordinary"
    return method, importance(sampler, mixture, typical, budget - sampler.episodes, settings.kappa)


def _sound_interval(method: str, estimate: Estimate, kappa: float) -> tuple[float, float]:
    """Clopper-Pearson on the ordinary episodes. By Markov's inequality, an unbiased estimate bounds it from below."""
    lower, upper = map(float, clopper_pearson(*estimate.ordinary, kappa))
    if method != "ordinary":
        lower = max(float(clopper_pearson(*estimate.ordinary, kappa / 2)[0]), estimate.value * kappa / 4)
    return min(lower, upper), upper


def _result(problem: StressProblem, settings: RareSettings, method: str, estimate: Estimate, episodes: int) -> Result:
    safe = _sound_interval(method, estimate, settings.kappa)
    asymptotic = None if settings.sound or method == "ordinary" else estimate.asymptotic
    lower, upper = np.minimum(asymptotic or safe, 1.0).tolist()
    value = min(estimate.value, 1.0)
    narrow = (upper - lower) / 2 <= settings.epsilon * (value if settings.relative else 1.0)
    trouble = ""
    if not value:
        trouble = "no failure was reached. Raise smc.max_episodes, or let stress=cem find one first"
    elif method != "ordinary" and not estimate.asymptotic:
        trouble = "the diagnostics are poor. Raise smc.max_episodes, or try the other smc.method"
    elif not narrow:
        trouble = "the interval is wider than smc.epsilon. Raise smc.max_episodes"
    kind = "only asymptotic" if asymptotic else "sound"
    summary = (
        f"The violation probability is about {value:.4g}, and in [{lower:.4g}, {upper:.4g}] with "
        f"{100 * (1 - settings.kappa):.10g}% confidence. The interval is {kind} "
        f"({_METHODS[method]}, {episodes:,} episodes).{f' Not converged: {trouble}.' if trouble else ''}"
    )
    metrics = {"estimate": value, "lower": lower, "upper": upper, "episodes": episodes, "converged": int(not trouble)}
    metrics |= {"sound": int(not asymptotic), "sound_lower": safe[0], "sound_upper": safe[1], **estimate.diagnostics}
    assumptions = ["The estimate uses fresh episodes only. The pilot's, which are counted too, just guide them."]
    if asymptotic:
        assumptions.append(
            "An asymptotic interval holds only if the pilot found every way of failing that matters. "
            f"No diagnostic can rule out another. The sound interval is [{safe[0]:.3g}, {safe[1]:.3g}]."
        )
    scope = problem.loop.scope(compiled=problem.compiled and problem.loop.env.model is not None)
    return Result(summary, None, scope, metrics, assumptions=assumptions)
