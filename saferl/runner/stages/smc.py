"""What `smc=` does."""

import sys
from dataclasses import replace
from pathlib import Path

from saferl.agents.settings import FileSettings, PythonSettings
from saferl.core.digest import digest
from saferl.core.errors import require
from saferl.core.result import Result
from saferl.runner.context import Context
from saferl.smc.rare_settings import RareSettings
from saferl.smc.settings import SmcSettings


def prepare_smc(context: Context, settings: SmcSettings) -> None:
    from saferl.smc.recorded import check_smc_traces
    from saferl.smc.smc import check_smc

    context.require_formula(f"smc={context.experiment.choices['smc'].kind}")
    if (recording := context.recording) is None:
        check_smc(context.env, context.spec, settings)
        return
    recording.require_unselected("probability")
    check_smc_traces(recording.traces, context.spec, settings)


def run_smc(context: Context, settings: SmcSettings) -> Result:
    from saferl.smc.recorded import smc_traces
    from saferl.smc.smc import smc

    if (recording := context.recording) is None:
        subject = _subject(context)
        return smc(context.loop, context.spec, settings, seed=context.seed, workers=context.workers, subject=subject)
    result = smc_traces(recording.traces, context.spec, settings, recording.scope)
    return replace(result, assumptions=[*result.assumptions, *recording.notes])


def _subject(context: Context) -> str:
    """Changes with the agent's file or code, and with the shield's settings."""
    source = context.agent and context.agent.source
    shield = context.experiment.choices.get("shield")
    if isinstance(source, FileSettings):
        # Where the file lies does not matter.
        files, source = [source.path, source.normalize_path], replace(source, path="agent", normalize_path=None)
    elif isinstance(source, PythonSettings):
        module = source.target.rpartition(":" if ":" in source.target else ".")[0]
        files = [getattr(sys.modules.get(module), "__file__", module)]
    else:
        files = []
    contents = [Path(file).read_bytes() for file in files if file and Path(file).is_file()]
    return repr((source, shield, list(map(digest, contents))))


def prepare_rare(context: Context, settings: RareSettings) -> None:
    from saferl.smc.rare import check_rare

    require(
        context.recording is None, "smc=rare runs episodes of its own, so it cannot read a recording. Use smc=fixed."
    )
    context.require_formula("smc=rare")
    check_rare(context.env, context.spec, context.experiment.disturbance, settings)


def run_rare(context: Context, settings: RareSettings) -> Result:
    from saferl.smc.rare import rare

    failures = context.results["stress"].counterexamples if "stress" in context.results else ()
    return rare(context.loop, context.spec, settings, seed=context.seed, workers=context.workers, failures=failures)
