"""`verifier=reach` proves the formula from a box, by default for all time. `verifier=certificate` checks its proof."""

import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from threadpoolctl import threadpool_limits

from saferl.core.errors import require
from saferl.core.result import Result, Verdict
from saferl.envs.environment import Environment
from saferl.rollout.agreement import check_before_proof
from saferl.rollout.lattice import suggested_coordinates
from saferl.rollout.loop import Loop
from saferl.rollout.proof_problem import Problem
from saferl.rollout.settings import Disturbance
from saferl.rollout.workers import worker_count
from saferl.spec.spec import Spec
from saferl.verify.pieces import Stepper
from saferl.verify.reach.certificate import Certificate, agent_digest
from saferl.verify.reach.checker import NotShownError, check
from saferl.verify.reach.closure import Closure, Ending
from saferl.verify.reach.plots import plot_invariant
from saferl.verify.reach.search import ReachSearch, simulated_loop
from saferl.verify.reach.settings import CertificateSettings, ReachSettings
from saferl.verify.regions import (
    DUE_LATER,
    Finding,
    Region,
    count_verdicts,
    describe_finding,
    findings_table,
    main_region,
    time_limit_caveat,
)

MAX_DIMENSIONS = 6
# Of the time-out. The rest goes to the checker or, without a proof, to finding out how much can be proved.
_SEARCH_SHARE = 0.72
_DIAGNOSIS_SHARE = 0.05
_EARLY_SHARE = 0.03


def check_reach(
    env: Environment, spec: Spec, disturbance: Disturbance, settings: ReachSettings | CertificateSettings
) -> tuple[Problem, Region]:
    """Refuses what cannot be decided. Needs no agent."""
    problem = Problem(env, spec.formula, disturbance, settings.horizon, "verifier=reach")
    require(not problem.automaton.totals, "verifier=reach keeps no running sums. Use verifier=smt for a budget.")
    require(
        len(problem.state_names) <= MAX_DIMENSIONS,
        f"verifier=reach lays a grid over at most {MAX_DIMENSIONS} state variables, and the model has "
        f"{len(problem.state_names)}. Use verifier=smt or verifier=crown.",
    )
    suggested_coordinates(problem.model)
    return problem, main_region(settings, problem.model, problem.noise)


def verify_reach(
    loop: Loop, spec: Spec, settings: ReachSettings | None = None, *, seed: int = 0, workers: int | None = None
) -> Result:
    """`proved` only once the checker has accepted the certificate, which is among the result's files."""
    settings = settings or ReachSettings()
    began = time.monotonic()
    deadline = began + _SEARCH_SHARE * settings.timeout
    problem, region = check_reach(loop.env, spec, loop.disturbance, settings)
    with _threads(workers) as threads:
        search = ReachSearch(loop, problem, region, seed, threads)
        check_before_proof(search.loop, problem, [region.box], seed)
        describe = partial(_result, loop, search.stepper)
        found = search.falsify(0, deadline) if settings.falsify else None
        for level, closure, ending in () if found else search.attempts(deadline):
            if ending is Ending.CLOSED:
                certificate = Certificate.of(closure, loop.policy)
                result = _checked(loop, certificate, search.stepper, region, threads, began + settings.timeout)
                files = {"certificate.npz": certificate.save} if result.verdict is Verdict.PROVED else {}
                return replace(_with_closure(result, search, closure, level), files=files)
            if settings.falsify and closure.stuck_from_start is not None:
                until = min(deadline, time.monotonic() + _EARLY_SHARE * settings.timeout)
                found = search.falsify_early(closure.stuck_from_start, until)
            if settings.falsify and (found := found or search.falsify(level + 1, deadline)):
                break
        if found:
            result = describe(Finding(region, Verdict.VIOLATED, counterexample=found))
            if found.violation_step > (loop.env.max_steps or found.violation_step):
                late = f" That is past the time limit; to replay it, set env.max_steps={found.violation_step}."
                result = replace(result, summary=result.summary + late)
            plot = partial(plot_invariant, problem.model, search.sampled, None, found)
            return replace(result, figures={"trajectories": plot})
        timed_out, allowance = time.monotonic() > deadline, _DIAGNOSIS_SHARE * settings.timeout
        steps = search.steps_proved(level, time.monotonic() + 2 * allowance)
        share = search.share_proved(min(level, 1), time.monotonic() + allowance)
    result = describe(Finding(region, Verdict.UNKNOWN, _why_unknown(problem, closure, steps, share, timed_out)))
    result = replace(result, metrics={**result.metrics, "steps_proved": steps, "share_proved": share})
    return _with_closure(result, search, closure, level)


def verify_certificate(
    loop: Loop, spec: Spec, settings: CertificateSettings, *, seed: int = 0, workers: int | None = None
) -> Result:
    """`proved` if the certificate proves this loop and formula. Otherwise `unknown`: a bad one refutes nothing."""
    deadline = time.monotonic() + settings.timeout
    problem, region = check_reach(loop.env, spec, loop.disturbance, settings)
    certificate, stepper = Certificate.load(settings.path), Stepper(problem, loop)
    check_before_proof(simulated_loop(loop, problem), problem, [region.box], seed)
    if certificate.agent != agent_digest(loop.policy):
        result = _result(loop, stepper, _rejected(region, "it is for another network"))
    else:
        with _threads(workers) as threads:
            result = _checked(loop, certificate, stepper, region, threads, deadline)
    return replace(result, metrics={**result.metrics, "cells": len(certificate.earliest)})


@contextmanager
def _threads(workers: int | None) -> Iterator[Executor]:
    # The matrices are too small for BLAS's own threads, which would only compete with these.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(worker_count(workers)) as threads:
        yield threads


def _checked(
    loop: Loop, certificate: Certificate, stepper: Stepper, region: Region, threads: Executor, deadline: float
) -> Result:
    try:
        unfinished = check(certificate, stepper, region.box, threads, deadline)
    except NotShownError as error:
        return _result(loop, stepper, _rejected(region, str(error)))
    problem, result = stepper.problem, _result(loop, stepper, Finding(region, Verdict.PROVED))
    caveat = (
        f" {DUE_LATER}" * unfinished if problem.horizon else time_limit_caveat(problem.automaton, loop.env.max_steps)
    )
    return replace(result, summary=result.summary + caveat)


def _rejected(region: Region, reason: str) -> Finding:
    return Finding(region, Verdict.UNKNOWN, f"the certificate is rejected, because {reason}")


def _result(loop: Loop, stepper: Stepper, finding: Finding) -> Result:
    problem = stepper.problem
    scope = loop.scope(region=finding.region.describe(problem.model), horizon=problem.horizon, compiled=True)
    return Result(
        summary=describe_finding(finding, problem.model, problem.horizon),
        verdict=finding.verdict,
        scope=scope if problem.horizon else replace(scope, horizon="all time, without the time limit"),
        metrics=count_verdicts([finding]),
        tables={"regions": findings_table([finding], problem.model)},
        counterexamples=[finding.counterexample] if finding.counterexample else [],
        assumptions=[*problem.assumptions, *stepper.controller.assumptions],
    )


def _with_closure(result: Result, search: ReachSearch, closure: Closure, level: int) -> Result:
    cells = len(closure.invariant.cells)
    summary = result.summary
    if result.verdict is Verdict.PROVED:
        summary += f" The certificate has {cells:,} cells, and the checker accepts it."
    return replace(
        result,
        summary=summary,
        metrics={**result.metrics, "cells": cells, "grids": level + 1, "steps_bounded": search.steps_bounded},
        figures={"invariant": partial(plot_invariant, search.stepper.problem.model, search.sampled, closure)},
    )


def _why_unknown(problem: Problem, closure: Closure, steps: int, share: float, timed_out: bool) -> str:
    cells = len(closure.invariant.cells)
    if closure.stuck is None:
        stuck = f"The finest grid still had work left at {cells:,} cells"
    else:
        near = ", ".join(
            f"{name} = {value:.3g}" for name, value in zip(problem.state_names, closure.stuck, strict=True)
        )
        stuck = f"On the finest grid, bounds admit a violation near {near}"
    whole = f"all of it is proved for {steps} steps" if steps >= 0 else "not even its own states are proved"
    advice = "Raise verifier.timeout" if timed_out else "There is no finer grid to try: loosen the formula"
    return (
        f"no counterexample was found, {whole}, and {share:.0%} of it for the whole horizon. "
        f"{stuck}. {advice}, or set verifier.horizon"
    )
