"""Weighs the results of several analyses against each other."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from saferl.core.result import Result, Scope, Verdict
from saferl.runner.output.record import StageRecord, on_twin

#: The stages that judge the run's own agent. Repair, for one, speaks of another.
_JUDGES = ("monitor", "verifier", "stress", "smc")
_EVERY_START = ("the start box", "the start distribution")


@dataclass(frozen=True)
class Answer:
    headline: str
    #: The verdict whose colour it takes.
    tone: Verdict
    #: The names of the stages with the strongest evidence.
    in_favour: str | None
    against: str | None


def weigh(stages: Mapping[str, StageRecord]) -> Answer:
    """A stage's name is its group, or begins with its group and a slash."""
    results = _judgements(stages)
    support = {name: rank for name, result in results.items() if (rank := _support(result))}
    doubt = {name: rank for name, result in results.items() if (rank := _doubt(result))}
    in_favour = max(support, key=support.__getitem__, default=None)
    against = max(doubt, key=doubt.__getitem__, default=None)
    best, worst = (results[name].verdict if name else None for name in (in_favour, against))
    if contradiction(stages):
        headline, tone = "No answer: the results contradict each other, so trust none of them.", Verdict.VIOLATED
    elif against and worst != Verdict.VIOLATED and on_twin(results[against]):
        headline, tone = "Not known: it fails on the twin, which is not the real task.", Verdict.UNKNOWN
    elif against and worst != Verdict.FAILS_ON_FIT:
        cause = "it failed a statistical test" if worst == Verdict.REJECTED else "it was seen to break the requirement"
        elsewhere = " The proof below has another scope." * (best == Verdict.PROVED)
        if (scope := results[against].scope) and scope.disturbances != "none":
            cause += " under disturbances"
        headline, tone = f"No: {cause}, within the scope below.{elsewhere}", Verdict.VIOLATED
    elif best == Verdict.PROVED:
        headline, tone = "Yes, within the scope below: it is proved. Nothing is proved beyond that scope.", best
    elif in_favour and best == Verdict.ACCEPTED and on_twin(results[in_favour]):
        headline, tone = "Not known: it passed a test on the twin, which is not the real task.", Verdict.UNKNOWN
    elif best == Verdict.ACCEPTED:
        headline, tone = "Probably: it passed a statistical test. That is no proof.", best
    else:
        headline, tone = "Not known: the requirement was neither proved nor refuted.", Verdict.UNKNOWN
    return Answer(headline, tone, in_favour, against)


def contradiction(stages: Mapping[str, StageRecord]) -> str | None:
    """In words, a proof and a replayed failure that lies in its scope."""
    results = _judgements(stages)
    proofs = {name: one.scope for name, one in results.items() if one.verdict == Verdict.PROVED and one.scope}
    for name, result in results.items():
        if result.verdict != Verdict.VIOLATED or (seen := result.scope) is None:
            continue
        # A verifier's further counterexamples start in boxes outside its scope.
        for failure in result.counterexamples[: 1 if name.startswith("verifier") else None]:
            for prover, scope in proofs.items():
                if _covers(scope, seen, failure.violation_step):
                    return (
                        f"The results contradict each other. {prover} proved the requirement ({scope}), yet {name} "
                        f"replayed a violation at step {failure.violation_step} ({seen}). Trust neither: the model "
                        "differs from the environment, or saferl has a fault, which you should report."
                    )
    return None


def _judgements(stages: Mapping[str, StageRecord]) -> dict[str, Result]:
    return {name: stage.result for name, stage in stages.items() if name.partition("/")[0] in _JUDGES}


def _covers(proof: Scope, failure: Scope, step: int) -> bool:
    # A time limit can cut off an obligation that a proof, which has no such limit, sees met later.
    cut_off = failure.horizon.startswith("whole") and failure.horizon != proof.horizon and step >= _steps(failure)
    return (
        (proof.region == failure.region or all(one.region.startswith(_EVERY_START) for one in (proof, failure)))
        and (proof.disturbances, proof.shield) == (failure.disturbances, failure.shield)
        and all(one.dynamics.startswith("real") for one in (proof, failure))
        and step <= _steps(proof)
        and not cut_off
    )


def _steps(scope: Scope) -> float:
    return int(found[1]) if (found := re.search(r"(\d+) step", scope.horizon)) else math.inf


def _support(result: Result) -> tuple[float, ...]:
    """Larger is stronger. Empty if the result does not speak for the agent."""
    metrics = result.metrics
    if result.verdict == Verdict.PROVED and result.scope:
        return 5, result.scope.region.startswith(_EVERY_START), _steps(result.scope)
    if result.verdict == Verdict.ACCEPTED:
        return (4,)
    if _doubt(result):
        return ()
    if metrics.get("upper", 1) < 1:
        return 3, -metrics["upper"]
    if metrics.get("failures") == 0 or metrics.get("satisfaction_rate") == 1:
        return 2, metrics.get("episodes", 0)
    return (1,) if result.verdict == Verdict.HOLDS_ON_FIT else ()


def _doubt(result: Result) -> tuple[float, ...]:
    """A failure weighs most if it comes from the real start states, and without disturbances."""
    if result.verdict == Verdict.VIOLATED:
        scope = result.scope
        return 4, bool(scope and scope.region.startswith(_EVERY_START)), bool(scope and scope.disturbances == "none")
    if result.verdict == Verdict.REJECTED:
        return (3,)
    if result.verdict != Verdict.ACCEPTED and result.metrics.get("lower", 0) > 0:
        return 2, result.metrics["lower"]
    return (1,) if result.verdict == Verdict.FAILS_ON_FIT else ()
