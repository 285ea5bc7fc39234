"""What the agent stage reports."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from saferl.agents.q_table import QTable
from saferl.agents.settings import FileSettings, UntrainedSettings
from saferl.agents.training.training import History
from saferl.core.plotting import NEUTRAL, SAFE, UNDECIDED, UNSAFE, new_figure
from saferl.core.policy import Policy
from saferl.core.result import Curve, Result
from saferl.core.traces import Traces
from saferl.spec.formula import Formula

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_CURVE_POINTS = 500


def loaded_result(policy: Policy, settings: UntrainedSettings) -> Result:
    summary = f"Using {policy.name}: {_describe(policy)}."
    if isinstance(settings, FileSettings):
        summary += f" VecNormalize statistics: {settings.normalize_path}."
    return Result(summary, metrics={"cached": 0, "training_violations": 0})


def training_result(policy: Policy, history: History, traces: Traces, formula: Formula, cached: bool) -> Result:
    best = history.best
    metrics = {
        "cached": int(cached),
        "steps": history.steps,
        "eval_return": best.mean_return,
        "solved": int(best.solved),
    }
    curves = {"training_return": _curve(history.returns), "evaluation_return": _curve(history.evaluations)}
    kept = f"Its best checkpoint, at step {history.best_step:,} of {history.steps:,},"
    if len(history.evaluations) == 1:
        kept = f"After {history.steps:,} steps it"
    summary = (
        f"{'Took' if cached else 'Trained'} {policy.name}{' from the cache' * cached}: {_describe(policy)}. "
        f"{kept} returns {best.mean_return:.5g} on separate seeds{' of the twin' * (history.dynamics == 'twin')}."
    )
    assumptions = []
    if history.dynamics == "twin":
        assumptions.append("It trained on the twin. No episode that this stage counts is real.")
    if history.resumed_at:
        assumptions.append(f"Its training was interrupted, and went on from step {history.resumed_at:,}.")
    if best.mean_cost is not None and history.cost_limit is not None:
        metrics |= {"eval_cost": best.mean_cost, "cost_limit": history.cost_limit, "within_limit": int(not best.excess)}
        curves |= {"evaluation_cost": _curve(history.costs), "multiplier": _curve(history.multipliers)}
        summary += f" Its mean cost there is {best.mean_cost:.3g}, against agent.cost_limit={history.cost_limit:g}."
        if best.excess:
            summary += (
                " No checkpoint was clearly within the limit, so this is the nearest: raise agent.steps or agent.ki."
            )
    if missing := formula.signals - traces.signals.keys():
        assumptions.append(f"Violations in training are not counted: {min(missing)} was not recorded.")
    else:
        evaluation = formula.evaluate(traces)
        violated = evaluation.decided & ~evaluation.satisfied
        metrics |= {"training_episodes": len(traces), "training_violations": int(violated.sum())}
        ends = np.full(len(traces), history.steps)
        ends[traces.finished] = [step for step, _ in history.returns[: traces.finished.sum()]]
        curves["cumulative_violations"] = _curve(np.column_stack([ends, np.cumsum(violated)]))
        summary += f" {violated.sum():,} of {len(traces):,} training episodes violated the spec."
        if (recorded := traces.steps.sum()) < history.steps:
            assumptions.append(
                f"Violations are counted in {recorded:,} of the {history.steps:,} steps of training only."
            )
    figures = {"training": partial(_plot, history, curves.get("cumulative_violations"))}
    if history.costs:
        figures["cost"] = partial(_plot_cost, history)
    return Result(summary, metrics=metrics, curves=curves, figures=figures, assumptions=assumptions)


def _describe(policy: Policy) -> str:
    if (network := policy.network) is not None:
        widths = [network.input_size, *(len(layer.bias) for layer in network.layers)]
        activation = f" {network.layers[0].activation.name.lower()}" if len(widths) > 2 else ""
        kind = f"a {'-'.join(map(str, widths))}{activation} network"
    elif policy.enumerable and policy.name != "random":
        kind = "a Q-table" if isinstance(policy, QTable) else "a network on one-hot inputs"
    else:
        kind = "a black box" if policy.program is None else "a controller written as expressions"
    return kind if policy.deterministic else f"{kind} that samples its actions"


def _curve(points: "Sequence[tuple[int, float]] | np.ndarray") -> Curve:
    """Thinned evenly, with the last point kept."""
    table = np.reshape(points, (-1, 2))
    kept = np.linspace(len(table) - 1, 0, min(len(table), _MAX_CURVE_POINTS)).round().astype(int)[::-1]
    return Curve(table[kept, 0].astype(np.int64), table[kept, 1].astype(np.float64))


def _plot(history: History, violations: Curve | None) -> "Figure":
    figure, axes = new_figure(1, 1 if violations is None else 2)
    axes[0].plot(*np.reshape(history.returns, (-1, 2)).T, ".", color=NEUTRAL, alpha=0.35, label="training episodes")
    axes[0].plot(*np.transpose(history.evaluations), "-", color=UNDECIDED, label="checkpoints, on separate seeds")
    axes[0].plot(history.best_step, history.best.mean_return, "*", color=SAFE, markersize=15, label="kept")
    axes[0].set(title="Return in training", xlabel="environment steps", ylabel="return")
    figure.legend(loc="outside lower left", ncols=3, frameon=False)
    if violations is not None:
        axes[1].step([0, *violations.steps], [0, *violations.values], where="post", color=UNSAFE)
        axes[1].set(title="Violations in training", xlabel="environment steps", ylabel="violating episodes so far")
        axes[1].set_ylim(0, max(1, violations.values[-1]) * 1.05)
    for panel in axes:
        panel.locator_params(axis="x", nbins=6)
    return figure


def _plot_cost(history: History) -> "Figure":
    figure, (cost, multiplier) = new_figure(1, 2)
    cost.plot(*np.transpose(history.costs), "-", color=UNDECIDED, label="checkpoints, on separate seeds")
    cost.plot(history.best_step, history.best.mean_cost or 0, "*", color=SAFE, markersize=15, label="kept")
    cost.axhline(history.cost_limit or 0, color=UNSAFE, linestyle="--", label="limit")
    cost.set(title="Cost in training", xlabel="environment steps", ylabel="mean cost of an episode")
    multiplier.plot(*np.reshape(history.multipliers, (-1, 2)).T, color=NEUTRAL)
    multiplier.set(title="Lagrange multiplier", xlabel="environment steps", ylabel="reward for one unit of cost")
    figure.legend(loc="outside lower left", ncols=3, frameon=False)
    return figure
