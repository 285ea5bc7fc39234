"""The monitor's stage, with the twin's gap and other agents beside it."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from saferl.core.errors import require
from saferl.core.result import Result
from saferl.monitor.settings import MonitorSettings
from saferl.runner.context import Context
from saferl.runner.rivals import load_rivals, rivals_named
from saferl.runner.settings import NEUTRAL_FORMULA

if TYPE_CHECKING:
    from saferl.rollout.loop import Loop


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


def with_twin_gap(result: Result, loop: "Loop", seed: int, workers: int | None) -> Result:
    """Adds to the monitor's result how the twin fares on the same layouts, if there is a twin."""
    from saferl.envs.point_goal.environment import SafetyEnvironment
    from saferl.monitor.monitor import STAGE
    from saferl.rollout.engine import rollout

    env = loop.env
    if not isinstance(env, SafetyEnvironment) or not env.has_twin:
        return result
    if env.dynamics == "twin":
        note = "These episodes ran on the twin, so its gap to the real task is not measured. env.evaluate_on=real does."
        return replace(result, assumptions=[note, *result.assumptions])
    episodes = int(result.metrics["episodes"])
    twin = replace(loop, env=env.on("twin"))
    traces = rollout(twin, episodes, seed=seed, stage=STAGE, signals=["reward", "cost"], workers=workers)
    metrics, means = dict(result.metrics), []
    for name, signal in (("return", "reward"), ("cost", "cost")):
        mean = metrics[f"twin/{name}_mean"] = float(traces.total(signal).mean())
        metrics[f"twin/{name}_gap"] = mean - metrics[f"{name}_mean"]
        means.append(f"the mean {name} is {mean:.3g} on the twin and {metrics[f'{name}_mean']:.3g} on the real task")
    return replace(result, summary=f"{result.summary} On these layouts {', and '.join(means)}.", metrics=metrics)
