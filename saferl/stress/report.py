"""From a finished search to its result. Only failures that happen again in the real environment are reported."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from saferl.core.counterexample import Counterexample
from saferl.core.result import Curve, Result, Verdict
from saferl.envs.simulation_env import SimulationEnvironment
from saferl.rollout.script import Reaction
from saferl.search.problem import Episodes, StressProblem
from saferl.stress import plots
from saferl.stress.search import Search
from saferl.stress.settings import ReplaySettings, StressSettings

_PLOTTED_SIGNALS = 6


def report(search: Search, settings: StressSettings) -> Result:
    import pandas as pd

    problem, signals = search.problem, _plotted(search.problem)
    random, null = _baselines(search, signals, settings.baseline)
    for baseline in (random, null):
        # A replay speaks only of what it was asked to play.
        if baseline and not search.found and not isinstance(settings, ReplaySettings):
            search.keep(baseline)
    kept = list(islice(_confirmed(search), settings.top_k))
    failures = [failure for failure, _, _ in kept]
    metrics: dict[str, float] = {"episodes": search.episodes, "failures": search.failures, "kept": len(kept)}
    metrics |= {
        "random_failure_rate": random.failed.mean(),
        **({"null_failure_rate": null.failed.mean()} if null else {}),
    }
    figures = {"failures": partial(plots.trajectories, signals, failures, random.traces, null.traces if null else None)}
    table = pd.DataFrame(
        [(rank, one.violation_step, likelihood, score) for rank, (one, likelihood, score) in enumerate(kept)],
        columns=["failure", "violation_step", "log_likelihood", "score"],
    )
    curves = {}
    if kept and problem.ranked:
        metrics |= {"best_log_likelihood": kept[0][1], "best_score": table["score"].max()}
    if not problem.ranked:
        table = table.drop(columns=["log_likelihood", "score"])
    elif search.records:
        curves["best_log_likelihood"] = Curve(*map(np.array, zip(*search.records, strict=True)))
        figures["likelihood"] = partial(plots.likelihood, search.records, search.episodes)
    start = settings.start if isinstance(settings, ReplaySettings) else {}
    region = ", ".join(f"{name} = {value:g}" for name, value in start.items())
    cut = problem.horizon != problem.loop.env.max_steps
    scope = problem.loop.scope(region=region, horizon=problem.horizon if cut else None)
    return Result(
        _summary(search, metrics, random), Verdict.VIOLATED if kept else Verdict.UNKNOWN,
        scope, metrics, curves, {"failures": table}, figures,
        counterexamples=failures, assumptions=list(_assumptions(problem)),
    )  # fmt: skip


def failure_rate(search: Search, react: Reaction, count: int) -> float:
    """From fresh starts, outside the budget."""
    problem, failures = search.problem, 0
    for first in range(0, count, problem.batch):
        episodes = problem.run(problem.sample(search.generator, min(problem.batch, count - first)), react)
        search.keep(episodes)
        failures += int(episodes.failed.sum())
    return failures / count


def _baselines(search: Search, signals: list[str], count: int) -> tuple[Episodes, Episodes | None]:
    """A black box has no way to be left undisturbed."""
    problem = search.problem.recording(signals)
    random = problem.run(problem.sample(search.generator, count))
    if not problem.layout.step_size:
        return random, None
    return random, problem.run(problem.sample(search.generator, count), problem.undisturbed)


def _confirmed(search: Search) -> Iterator[tuple[Counterexample, float, float]]:
    for found in search.found:
        if confirmed := search.problem.confirm(found.script):
            yield *confirmed, found.score


def _plotted(problem: StressProblem) -> list[str]:
    env = problem.loop.env
    names = sorted(problem.formula.signals) or ["step"]
    if isinstance(env, SimulationEnvironment):
        names = [*env.description.observed, *["distance"] * (not env.description.episodic)] or ["event"]
    return names[:_PLOTTED_SIGNALS]


def _summary(search: Search, metrics: dict[str, float], random: Episodes) -> str:
    if not metrics["kept"]:
        if search.found:
            return (
                "Episodes failed, but none did again in the real environment. Make all its randomness follow its seed."
            )
        nothing = f"No failure in {search.episodes:,} episodes, which proves nothing"
        if (random.distances[random.counted] == search.closest).all():
            return (
                f"{nothing}. The distance to failure never varied, so nothing guided the search. State spec.formula "
                "on a quantity that shrinks towards a failure, or raise stress.episodes."
            )
        advice = "Raise stress.episodes, or widen the disturbances."
        return f"{nothing}; the smallest distance was {search.closest:.3g}. {advice}"
    best = metrics.get("best_log_likelihood")
    ranking = "They are unranked." if best is None else f"The likeliest has the log-likelihood {best:.4g}."
    counts = f"{search.failures:,} of {search.episodes:,} episodes failed"
    counts += ", but some outside that budget did" * (not search.failures)
    return f"{counts}. Distinct failures that were replayed and kept: {metrics['kept']}. {ranking}"


def _assumptions(problem: StressProblem) -> Iterator[str]:
    if not problem.ranked:
        yield "Failures are unranked: the environment draws its own random numbers, and gives no info['log_prob']."
        return
    yield (
        "Log-likelihoods are relative to the mode, and add up to the violation. They rank failures, and are no "
        "probabilities: smc=rare estimates that. A likelier failure than the best found may exist."
    )
    if problem.loop.noise.bounded and problem.loop.noise.every_step:
        yield "Uniform noise is equally likely at every size. Use disturbance.distribution=normal to rank by its size."
    if problem.seeded_start:
        yield "What the agent samples, and a start that the environment draws itself, have no part in the likelihood."
