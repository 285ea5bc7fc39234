"""`verifier=crown`: certifies boxes over a horizon with linear bounds on the network, and finds the largest."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from saferl.bounds.crown import Crown
from saferl.bounds.linear import LinearBounds
from saferl.bounds.lirpa import Lirpa, start_worker
from saferl.core.device import choose_device
from saferl.core.result import Result, Verdict
from saferl.envs.environment import Environment
from saferl.rollout.loop import Loop
from saferl.rollout.proof_problem import Problem
from saferl.rollout.settings import Disturbance
from saferl.spec.spec import Spec
from saferl.verify.crown.radius import Trial, certified_radius, plot_radii, search_radius
from saferl.verify.crown.settings import CrownSettings
from saferl.verify.decide import BoundsDecider
from saferl.verify.long_horizon import decide_with_help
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

# The main region gives the stage's verdict, so it goes first and may use this share of the time.
_MAIN_SHARE = 0.85
# Of the time for a batch of boxes. The rest is for confirming.
_PEER_SHARE = 0.75
_NO_MARGIN = (
    "auto_LiRPA's bounds carry no rounding margin, so a box counts as proved only if saferl's own bounds confirm it."
)


def check_crown(env: Environment, spec: Spec, disturbance: Disturbance, settings: CrownSettings) -> Problem:
    """Refuses what cannot be decided. Needs no agent."""
    problem = Problem(env, spec.formula, disturbance, settings.horizon, "verifier=crown")
    main_region(settings, problem.model, problem.noise)
    return problem


def verify_crown(
    loop: Loop,
    spec: Spec,
    settings: CrownSettings | None = None,
    *,
    seed: int = 0,
    workers: int | None = None,
    device: str = "auto",
) -> Result:
    """The verdict, and the counts, are those of the start box or of the box at `settings.center`.

    `proved` says nothing about later steps. The search for a radius is around the middle of that box.
    """
    settings = settings or CrownSettings()
    problem = check_crown(loop.env, spec, loop.disturbance, settings)
    model, main = problem.model, main_region(settings, problem.model, problem.noise)
    with ExitStack() as cleanup:
        certifier = _Certifier(loop, problem, settings, seed, choose_device(device), cleanup)
        began = time.monotonic()
        seconds = settings.timeout * (_MAIN_SHARE if settings.rounds else 1)
        same = ReachSettings(settings.center, settings.radius, settings.horizon, seconds)
        finding, helped = decide_with_help(certifier.decide, main, loop, spec, same, seed=seed, workers=workers)
        peer_metrics = {"auto_lirpa_proved": certifier.peer_proofs} if certifier.peer else {}
        shape = radius_of(settings, model)
        trials = search_radius(certifier.decide, finding, shape, model.domain, settings, began + settings.timeout)

    verdict = helped.summary if helped else describe_finding(finding, model, problem.horizon)
    summary = [verdict, *_describe_radii(trials)]
    if certifier.own.unfinished and DUE_LATER not in verdict:
        summary.append(DUE_LATER)
    tables = {"regions": findings_table([finding], model)}
    if trials:
        tables["radii"] = findings_table([trial.finding for trial in trials], model)
        tables["radii"].insert(1, "radius", [trial.radius for trial in trials])
    return Result(
        summary=" ".join([*summary, *certifier.notes]),
        verdict=finding.verdict,
        scope=loop.scope(region=main.describe(model), horizon=problem.horizon, compiled=True),
        metrics={
            **count_verdicts([finding]),
            **({"certified_radius": certified_radius(trials)} if trials else {}),
            **peer_metrics,
            "steps_bounded": certifier.own.steps_bounded,
        },
        tables=tables,
        files=helped.files if helped else {},
        figures={"radii": partial(plot_radii, trials, problem.horizon)} if trials else {},
        counterexamples=[finding.counterexample] if finding.counterexample else [],
        assumptions=[*problem.assumptions, *certifier.own.stepper.controller.assumptions, *certifier.notes],
    )


class _Certifier:
    """Decides boxes with the chosen engine. Only saferl's own bounds ever yield a proof."""

    def __init__(
        self, loop: Loop, problem: Problem, settings: CrownSettings, seed: int, device: str, cleanup: ExitStack
    ) -> None:
        decider = partial(BoundsDecider, loop, problem, seed, splits=settings.splits, falsify=True)
        self.own = decider(bounder=partial(Crown, method=settings.method, device=device))
        self.peer: BoundsDecider | None = None
        self.peer_proofs = 0
        self.notes: list[str] = []
        if self.own.stepper.controller.network is None:
            self.notes.append("No network decides the action, so verifier.method and verifier.engine play no part.")
        elif settings.engine == "auto_lirpa":
            worker = cleanup.enter_context(start_worker(settings.python))
            self.peer = decider(bounder=partial(Lirpa, worker, method=settings.method))
            self.notes.append(_NO_MARGIN)

    def decide(self, regions: Sequence[Region], deadline: float) -> list[Finding]:
        if self.peer is None:
            return _decide(self.own, regions, deadline)
        findings = _decide(self.peer, regions, deadline - (1 - _PEER_SHARE) * (deadline - time.monotonic()))
        claimed = [index for index, finding in enumerate(findings) if finding.verdict is Verdict.PROVED]
        self.peer_proofs += len(claimed)
        checked = _decide(self.own, [regions[index] for index in claimed], deadline) if claimed else []
        for index, finding in zip(claimed, checked, strict=True):
            reason = f"auto_LiRPA's bounds prove it, but saferl's do not confirm that, since {finding.reason}"
            findings[index] = replace(finding, reason=reason) if finding.verdict is Verdict.UNKNOWN else finding
        return findings


def _decide(decider: BoundsDecider, regions: Sequence[Region], deadline: float) -> list[Finding]:
    # The search looks at the clock only between batches, and optimising one batch can take minutes.
    if isinstance(bounds := decider.stepper.controller.bounds, LinearBounds):
        bounds.deadline = deadline
    return decider.decide(regions, deadline)


def _describe_radii(trials: Sequence[Trial]) -> list[str]:
    if not trials:
        return []
    certified = certified_radius(trials)
    violated = min((radius for radius, finding in trials if finding.verdict is Verdict.VIOLATED), default=None)
    found = f"the largest certified radius is {certified:.4g}" if certified else "no radius is certified"
    return [f"Around its middle, {found}{f'; {violated:.4g} is violated' if violated else ''}."]
