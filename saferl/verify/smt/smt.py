"""`verifier=smt`: can the closed loop violate the formula from a box, within a fixed number of steps?"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from saferl.core.arrays import Floats
from saferl.core.box import Box
from saferl.core.result import Result, Verdict
from saferl.envs.environment import Environment
from saferl.rollout.loop import Loop
from saferl.rollout.proof_problem import Problem
from saferl.rollout.settings import Disturbance
from saferl.spec.spec import Spec
from saferl.verify.branch import Doubt
from saferl.verify.decide import Decider
from saferl.verify.long_horizon import decide_with_help
from saferl.verify.pieces import ANY_ACTION
from saferl.verify.reach.settings import ReachSettings
from saferl.verify.regions import (
    DUE_LATER,
    Finding,
    Region,
    count_verdicts,
    describe_finding,
    findings_table,
    main_region,
    radius_of,
)
from saferl.verify.sampling.plots import plot_verdicts
from saferl.verify.sampling.sampled_map import GridMap, make_grid, simulate_grid, telling_counterexamples
from saferl.verify.settings import SmtSettings
from saferl.verify.smt.smtlib import UnboundedError

if TYPE_CHECKING:
    from pandas import DataFrame

UNSAFE_SAMPLE = "around an unsafe sample"
SAFE_SAMPLE = "around a safe sample"
# The main region gives the stage's verdict, so it goes first and may use this share of the time.
_MAIN_SHARE = 0.85
# The other boxes only fill the map, so a hard one is not worth a long wait.
_OTHERS_SHARE, _OTHERS_MIN_SECONDS = 0.05, 5.0
_MAP_REPEATS = 4


def check_smt(env: Environment, spec: Spec, disturbance: Disturbance, settings: SmtSettings) -> Problem:
    """Refuses what cannot be decided. Needs no agent."""
    problem = Problem(env, spec.formula, disturbance, settings.horizon, "verifier=smt")
    make_grid(settings, problem.model, main_region(settings, problem.model, problem.noise))
    return problem


def verify_smt(
    loop: Loop, spec: Spec, settings: SmtSettings | None = None, *, seed: int = 0, workers: int | None = None
) -> Result:
    """The verdict is that of the start box, or of the box at `settings.center`.

    `proved` says nothing about later steps. The other boxes may be unreachable, so they only fill the counts and
    the map.
    """
    settings = settings or SmtSettings()
    began = time.monotonic()
    deadline = began + settings.timeout
    problem = check_smt(loop.env, spec, loop.disturbance, settings)
    model, decider = problem.model, Decider(loop, problem, settings, seed)
    main = main_region(settings, model, problem.noise)
    grid = make_grid(settings, model, main)
    with_others = grid is not None and settings.center is None and settings.boxes > 0
    seconds, helped = settings.timeout * (_MAIN_SHARE if with_others else 1), None
    if settings.presolve:
        same = ReachSettings(settings.center, settings.radius, settings.horizon, seconds, settings.falsify)
        *findings, helped = decide_with_help(decider.decide, main, loop, spec, same, seed=seed, workers=workers)
    else:
        findings = decider.decide([main], began + seconds)
    still_open = decider.unfinished

    tables, figures, metrics, notes = {}, {}, {}, []
    if grid is not None:
        sampled = simulate_grid(
            loop, spec.formula, grid, horizon=problem.horizon, repeats=_MAP_REPEATS, seed=seed, workers=workers,
            deadline=deadline,
        )  # fmt: skip
        if with_others and (others := _sampled_regions(sampled, settings.boxes, radius_of(settings, model))):
            allowance = max(_OTHERS_SHARE * settings.timeout, _OTHERS_MIN_SECONDS)
            findings += decider.decide(others, min(deadline, time.monotonic() + allowance))
        findings, tables["disagreements"] = _compare(findings, sampled)
        metrics["disagreements"] = len(tables["disagreements"])
        meanings = Counter(tables["disagreements"]["meaning"])
        notes = [
            f"In {count} box{'es' * (count > 1)}, {meaning} (disagreements.csv)." for meaning, count in meanings.items()
        ]
        figures["verdicts"] = partial(plot_verdicts, sampled, findings, model, problem.horizon)

    counts = count_verdicts(findings)
    summary = [describe_finding(findings[0], model, problem.horizon)]
    if helped and helped.verdict is findings[0].verdict:
        summary = [helped.summary]
    elif still_open:
        summary.append(DUE_LATER)
    if len(findings) > 1:
        tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        summary += [f"With the boxes at samples, which may be unreachable: {tally}.", *notes]
    return Result(
        summary=" ".join(summary),
        verdict=findings[0].verdict,
        scope=loop.scope(region=main.describe(model), horizon=problem.horizon, compiled=True),
        metrics={**counts, **metrics, "steps_bounded": decider.steps_bounded, "z3_queries": decider.z3_queries},
        tables={"regions": findings_table(findings, model), **tables},
        figures=figures,
        files={**(helped.files if helped else {}), **(_exports(decider, findings, problem) if settings.export else {})},
        counterexamples=[finding.counterexample for finding in findings if finding.counterexample],
        assumptions=[*problem.assumptions, *decider.stepper.controller.assumptions],
    )


def _sampled_regions(sampled: GridMap, count: int, radius: Floats) -> list[Region]:
    """Boxes around sampled counterexamples, and around the safe sample nearest to each."""
    grid, unsafe = sampled.grid, telling_counterexamples(sampled, count)
    safe, plane = np.flatnonzero(sampled.violation_rate == 0), grid.plane
    nearest = {int(safe[np.linalg.norm(plane[safe] - plane[i], axis=1).argmin()]) for i in unsafe if len(safe)}
    return [
        Region(label, Box.around(grid.points[index], radius))
        for label, indices in ((UNSAFE_SAMPLE, unsafe), (SAFE_SAMPLE, sorted(nearest)))
        for index in indices
    ]


def _compare(findings: Sequence[Finding], sampled: GridMap) -> tuple[list[Finding], "DataFrame"]:
    """The findings, less any proof that a sample contradicts, and a row for each box on which the two differ."""
    import pandas as pd

    checked, rows = list(findings), []
    for index, finding in enumerate(findings):
        inside = finding.region.box.contains(sampled.grid.points)
        samples, unsafe = int(np.sum(inside & sampled.simulated.all(axis=1))), int(np.sum(inside & sampled.unsafe))
        if finding.verdict is Verdict.PROVED and unsafe:
            meaning = "a simulated violation contradicts the proof. This is a fault in saferl: please report it"
            checked[index] = replace(finding, verdict=Verdict.UNKNOWN, reason=meaning)
        elif finding.verdict is Verdict.VIOLATED and samples and not unsafe:
            meaning = "the solver found a counterexample between safe samples"
        elif finding.verdict is Verdict.UNKNOWN and unsafe:
            meaning = "sampling found a violation that the solver did not confirm"
        else:
            continue
        rows.append((index, finding.region.label, str(finding.verdict), samples, unsafe, meaning))
    return checked, pd.DataFrame(rows, columns=["box", "region", "solver", "samples", "unsafe_samples", "meaning"])


def _exports(decider: Decider, findings: Sequence[Finding], problem: Problem) -> dict[str, Callable[[Path], object]]:
    questions = {f"asked_{index}.smt2": question for index, question in enumerate(decider.asked)}
    horizon = problem.horizon or 0
    for index, finding in enumerate(findings):
        # Such a region's own verdict already says that it has no finite encoding.
        with suppress(UnboundedError):
            questions[f"box_{index}.smt2"] = decider.question(
                Doubt(index, finding.region.box, (ANY_ACTION,) * horizon, horizon)
            )
    return {name: partial(_write, question.smtlib()) for name, question in questions.items()}


def _write(text: str, path: Path) -> None:
    path.write_text(text, encoding="utf-8")
