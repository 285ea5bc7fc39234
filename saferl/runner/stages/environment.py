"""What `env=` does: it makes the environment, or reads a recording, and parses the spec."""

from saferl.core.errors import require
from saferl.envs.logs_settings import LogsSettings
from saferl.envs.settings import EnvSettings
from saferl.rollout.settings import Disturbance
from saferl.runner.context import Context
from saferl.smc.settings import SmcSettings


def prepare_environment(context: Context, settings: EnvSettings) -> None:
    from saferl.envs.factory import make_environment
    from saferl.rollout.noise import Noise
    from saferl.rollout.workers import worker_count
    from saferl.spec.spec import make_spec

    require("agent" in context.experiment.choices, "This environment needs an agent, such as agent=random.")
    context.env = make_environment(settings, worker_count(context.workers))
    context.cleanup.callback(context.env.close)
    context.spec = make_spec(context.experiment.spec, context.env.signals)
    if context.experiment.disturbance != Disturbance():
        context.require_acting_agent("A disturbance")
    # Refuses disturbances that do not fit this environment.
    Noise(context.experiment.disturbance, context.env)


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
