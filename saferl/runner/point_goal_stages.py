"""What is particular to `env=point_goal` in a run. As in `stages`, imports stay inside the functions."""

from dataclasses import replace
from typing import TYPE_CHECKING

from saferl.core.result import Result

if TYPE_CHECKING:
    from saferl.rollout.loop import Loop


def with_twin_gap(result: Result, loop: "Loop", seed: int, workers: int | None) -> Result:
    """Adds to the monitor's result how the twin fares on the same layouts, if there is a twin."""
    from saferl.envs.point_goal import SafetyEnvironment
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
