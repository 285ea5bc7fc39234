"""The options of the `smc` group, and `env=logs`, which feeds it. Imports stay inside, as in `stages`."""

import sys
from dataclasses import replace
from pathlib import Path

from saferl.agents.settings import FileSettings, PythonSettings
from saferl.core.digest import digest
from saferl.core.errors import require
from saferl.core.result import Result
from saferl.envs.logs_settings import LogsSettings
from saferl.rollout.settings import Disturbance
from saferl.runner.context import Context
from saferl.smc.settings import SmcSettings


def prepare_logs(context: Context, settings: LogsSettings) -> None:
    from saferl.envs.logs import read_logs
    from saferl.spec.spec import make_spec

    experiment = context.experiment
    unusable = [group for group in experiment.choices if group not in ("env", "monitor", "risk", "smc")]
    if "verifier" in unusable and experiment.choices["verifier"].kind == "markov":
        unusable.remove("verifier")
    unusable += ["disturbance"] * (experiment.disturbance != Disturbance())
    require(
        not unusable,
        f"env=logs reads episodes that have already run, so it works with the monitor, risk, verifier=markov and "
        "smc=fixed only. "
        f"Leave out: {', '.join(unusable)}.",
    )
    context.require_formula("env=logs")
    formulas = [experiment.spec.formula, *experiment.spec.extra.values()]
    if (smc := experiment.choices.get("smc")) and isinstance(smc.settings, SmcSettings):
        for one in smc.settings.properties.values():
            formulas += [one.formula or "", *(one.signals or ())]
    if risk := experiment.choices.get("risk"):
        formulas += [getattr(risk.settings, "feature", None) or "", *(getattr(risk.settings, "features", None) or ())]
    context.recording = read_logs(settings, " ".join(formulas))
    context.spec = make_spec(experiment.spec, context.recording.traces.signals)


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
