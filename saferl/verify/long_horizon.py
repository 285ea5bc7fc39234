"""Branch and bound doubles its work every few steps, so over a long horizon it gets help from `reach`, which merges."""

import time
from dataclasses import replace

from saferl.core.errors import SafeRLError
from saferl.core.result import Result, Verdict
from saferl.rollout.loop import Loop
from saferl.spec.spec import Spec
from saferl.verify.reach.reach import check_reach, verify_reach
from saferl.verify.reach.settings import ReachSettings
from saferl.verify.regions import Decide, Finding, Region

_LONG_HORIZON = 16
# Of the time. Whatever both leave goes to branch and bound again.
_FIRST_SHARE, _REACH_SHARE = 0.08, 0.7
_NOTE = " Splitting alone did not finish, so this is the answer of verifier=reach."


def decide_with_help(
    decide: Decide, region: Region, loop: Loop, spec: Spec, settings: ReachSettings, *, seed: int, workers: int | None
) -> tuple[Finding, Result | None]:
    """Within `settings.timeout`, for the region that `settings` names. The result is that of `reach`, if it decided."""
    began = time.monotonic()
    if _can_help(loop, spec, settings):
        (finding,) = decide([region], until := began + _FIRST_SHARE * settings.timeout)
        if finding.verdict is not Verdict.UNKNOWN or time.monotonic() < until:
            return finding, None
        shorter = replace(settings, timeout=_REACH_SHARE * settings.timeout)
        result = verify_reach(loop, spec, shorter, seed=seed, workers=workers)
        if result.verdict in (Verdict.PROVED, Verdict.VIOLATED):
            finding = Finding(region, result.verdict, counterexample=next(iter(result.counterexamples), None))
            return finding, replace(result, summary=result.summary + _NOTE)
    return decide([region], began + settings.timeout)[0], None


def _can_help(loop: Loop, spec: Spec, settings: ReachSettings) -> bool:
    if (settings.horizon or 0) < _LONG_HORIZON:
        return False
    try:
        check_reach(loop.env, spec, loop.disturbance, settings)
    except SafeRLError:
        return False
    return True
