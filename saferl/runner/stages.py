"""What each option does. A `prepare_` function is cheap and refuses what cannot work; a `run_` function is the stage.

Imports stay inside the functions, so that a run pays only for the stages it has and a typo is refused at once.
"""

from dataclasses import replace
from functools import partial

from saferl.agents.settings import AgentSettings
from saferl.core.errors import require
from saferl.core.result import Result
from saferl.envs.settings import EnvSettings
from saferl.monitor.settings import MonitorSettings
from saferl.rollout.settings import Disturbance
from saferl.runner.context import Context
from saferl.runner.point_goal_stages import with_twin_gap
from saferl.runner.rivals import load_rivals, rivals_named
from saferl.runner.settings import NEUTRAL_FORMULA
from saferl.verify.settings import SamplingSettings, SmtSettings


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


def prepare_training(context: Context, settings: AgentSettings) -> None:
    from saferl.runner.agent_stage import check_agent

    context.require_acting_agent("Training")
    check_agent(context.env, settings)


def prepare_given_agent(context: Context, settings: AgentSettings) -> None:
    """Loads it now, so that later options can check that they work with it."""
    run_agent(context, settings)


def run_agent(context: Context, settings: AgentSettings) -> Result:
    context.agent = context.agent or context.obtain_agent(settings, context.training_shield)
    return context.agent.result


def prepare_monitor(context: Context, settings: MonitorSettings) -> None:
    require(not (context.recording and settings.compare), "monitor.compare runs agents, which env=logs cannot.")
    load_rivals(context, settings.compare)


def run_monitor(context: Context, settings: MonitorSettings) -> Result:
    from saferl.monitor.monitor import monitor, monitor_traces

    if recording := context.recording:
        result = monitor_traces(recording.traces, context.spec, recording.scope, settings)
        return replace(result, assumptions=[*recording.notes, *result.assumptions])
    result = monitor(context.loop, context.spec, settings, seed=context.seed, workers=context.workers)
    result = with_twin_gap(result, context.loop, context.seed, context.workers)
    if settings.compare:
        result = _beside_rivals(context, settings, result)
    if context.experiment.has_requirement:
        return result
    note = f"No spec.formula was given, so {NEUTRAL_FORMULA} stands in. It says only that no time limit was reached."
    return replace(result, verdict=None, assumptions=[note, *result.assumptions])


def prepare_sampling(context: Context, settings: SamplingSettings) -> None:
    from saferl.verify.sampling import check_sampling

    context.require_formula("verifier=sampling")
    check_sampling(context.env, context.spec, context.experiment.disturbance, settings)
    load_rivals(context, settings.compare)


def run_sampling(context: Context, settings: SamplingSettings) -> Result:
    from saferl.verify.sampling import verify_sampling

    return verify_sampling(
        context.loop,
        context.spec,
        settings,
        seed=context.seed,
        workers=context.workers,
        others=rivals_named(context, settings.compare),
    )


def prepare_smt(context: Context, settings: SmtSettings) -> None:
    from saferl.verify.smt import check_smt

    context.require_formula("verifier=smt")
    check_smt(context.env, context.spec, context.experiment.disturbance, settings)
    context.require_white_box()


def run_smt(context: Context, settings: SmtSettings) -> Result:
    from saferl.verify.smt import verify_smt

    return verify_smt(context.loop, context.spec, settings, seed=context.seed, workers=context.workers)


def _beside_rivals(context: Context, settings: MonitorSettings, own: Result) -> Result:
    import pandas as pd

    from saferl.monitor.comparison_plots import side_by_side
    from saferl.monitor.monitor import monitor

    results = {f"this agent ({context.loop.policy.name})": own}
    for name, policy in rivals_named(context, settings.compare).items():
        loop = replace(context.loop, policy=policy)
        results[name] = monitor(loop, context.spec, settings, seed=context.seed, workers=context.workers)
    table = pd.DataFrame([{"agent": name, **result.metrics} for name, result in results.items()])
    plot = partial(side_by_side, results)
    return replace(own, tables={**own.tables, "agents": table}, figures={**own.figures, "agents": plot})
