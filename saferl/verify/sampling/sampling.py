"""`verifier=sampling`: simulate from a grid of states. It can find violations, and never proves their absence."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from saferl.core.arrays import Floats, Ints
from saferl.core.counterexample import Counterexample
from saferl.core.errors import SafeRLError
from saferl.core.policy import Policy
from saferl.core.random import episode_keys
from saferl.core.result import Result, Verdict
from saferl.envs.environment import Environment
from saferl.rollout.batch import run_batch
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.noise import Noise
from saferl.rollout.replay import confirm
from saferl.rollout.settings import Disturbance
from saferl.spec.formula import Formula
from saferl.spec.spec import Spec
from saferl.verify.falsify import Falsifier
from saferl.verify.regions import Finding, Region, describe_finding, main_region
from saferl.verify.sampling.plots import plot_maps, plot_margins
from saferl.verify.sampling.sampled_map import STAGE, Grid, GridMap, make_grid, simulate_grid, telling_counterexamples
from saferl.verify.settings import SamplingSettings

if TYPE_CHECKING:
    from pandas import DataFrame

_KEPT_COUNTEREXAMPLES = 10
_REPLAY_BATCH = 64
_MARGIN_BINS = 12


def check_sampling(
    env: Environment, spec: Spec, disturbance: Disturbance, settings: SamplingSettings
) -> tuple[Region, Grid]:
    model = env.require_model("verifier=sampling")
    env.check_signals(spec.formula.signals)
    region = main_region(settings, model, Noise(disturbance, env))
    grid = make_grid(settings, model, region)
    if grid is None:
        raise SafeRLError(
            "verifier=sampling needs two state variables, each with a range. Set verifier.ranges, or a positive "
            "verifier.radius."
        )
    return region, grid


def verify_sampling(
    loop: Loop,
    spec: Spec,
    settings: SamplingSettings | None = None,
    *,
    seed: int = 0,
    workers: int | None = None,
    others: Mapping[str, Policy] | None = None,
) -> Result:
    """The verdict is that of a search in the start box, or in the box at `settings.center`.

    The grid may be unreachable, so its points only fill the counts and the maps. `others` are mapped beside the agent.
    """
    settings = settings or SamplingSettings()
    deadline = time.monotonic() + settings.timeout
    region, grid = check_sampling(loop.env, spec, loop.disturbance, settings)
    model, formula, horizon = loop.env.require_model("verifier=sampling"), spec.formula, settings.horizon
    falsifier = Falsifier(loop, formula, [region.box], horizon, seed)
    falsifier.search(deadline)
    reason = f"none of {falsifier.episodes:,} searched episodes violates the formula, but sampling proves nothing"
    if loop.shield is None:
        reason += ". Use verifier=smt or verifier=reach for a proof"
    found = falsifier.found.get(0)
    main = Finding(region, Verdict.VIOLATED if found else Verdict.UNKNOWN, reason, found)

    loops = {loop.policy.name: loop}
    for name, policy in (others or {}).items():
        loops[f"{name} (other)" if name in loops else name] = replace(loop, policy=policy)
    maps = {
        name: simulate_grid(
            each,
            formula,
            grid,
            horizon=horizon,
            repeats=settings.repeats,
            seed=seed,
            workers=workers,
            deadline=deadline,
        )
        for name, each in loops.items()
    }
    own = maps[loop.policy.name]
    violated = _count_replayed(loop, formula, own, horizon, seed, deadline) + (found is not None)
    margins = _start_margins(loop, formula, grid, seed)
    curves = _margin_table(maps, margins)
    shares = {name: float(np.nanmean(sampled.violation_rate > 0)) for name, sampled in maps.items()}
    compared = "; ".join(f"{name} {share:.1%}" for name, share in shares.items())
    summary = describe_finding(main, model, horizon, "in a whole episode")
    summary += f" Unsafe share of the {len(grid.points):,} grid points: {compared}."
    if not all(sampled.simulated.all() for sampled in maps.values()):
        summary += " The time ran out before the maps were complete; raise verifier.timeout."
    return Result(
        summary=summary,
        verdict=main.verdict,
        scope=loop.scope(
            region=region.describe(model), horizon=horizon, compiled=loop.env.is_compiled(formula.signals)
        ),
        metrics={
            "proved": 0,
            "violated": violated,
            "unknown": len(grid.points) + 1 - violated,
            "unsafe_fraction": shares[loop.policy.name],
            **{f"{name}/unsafe_fraction": share for name, share in list(shares.items())[1:]},
        },
        tables={"samples": _samples_table(maps, model.state_names, margins), "margins": curves},
        figures={
            "unsafe_map": partial(plot_maps, maps, model, region, horizon),
            "margins": partial(plot_margins, curves),
        },
        counterexamples=[*([found] if found else []), *_counterexamples(loop, formula, own, horizon, seed)],
    )


def _first_violating_episodes(sampled: GridMap, points: Ints) -> Ints:
    repeats = sampled.violation_steps.shape[1]
    return np.asarray(points * repeats + np.argmax(sampled.violation_steps[points] >= 0, axis=1))


def _count_replayed(
    loop: Loop, formula: Formula, sampled: GridMap, horizon: int | None, seed: int, deadline: float
) -> int:
    """How many unsafe points violate the formula in the real environment too."""
    unsafe, count = np.flatnonzero(sampled.unsafe), 0
    for first in range(0, len(unsafe), _REPLAY_BATCH):
        if time.monotonic() > deadline:
            break
        points = unsafe[first : first + _REPLAY_BATCH]
        episodes = _first_violating_episodes(sampled, points)
        traces = run_batch(
            loop, episode_keys(seed, STAGE, episodes), episodes, sorted(formula.signals),
            starts=sampled.grid.points[points], horizon=horizon, real=True,
        )  # fmt: skip
        count += int(formula.evaluate(traces).violated.sum())
    return count


def _counterexamples(
    loop: Loop, formula: Formula, sampled: GridMap, horizon: int | None, seed: int
) -> list[Counterexample]:
    points = np.array(telling_counterexamples(sampled, _KEPT_COUNTEREXAMPLES), np.int64)
    keys = episode_keys(seed, STAGE, _first_violating_episodes(sampled, points)).tolist()
    replayed = (
        confirm(loop, formula, key, sampled.grid.points[i], horizon) for key, i in zip(keys, points, strict=True)
    )
    return [found for found in replayed if found]


def _start_margins(loop: Loop, formula: Formula, grid: Grid, seed: int) -> Floats:
    """The robustness of each point's first position alone, as a share of the largest. Negative: violated already."""
    first = formula.first_position(loop.env.step_signals)
    traces = rollout(
        loop, len(grid.points), seed=seed, stage=STAGE, signals=formula.signals, starts=grid.points, horizon=first
    )
    margins = formula.robustness(traces)
    margins[~np.isfinite(margins)] = np.nan
    return np.asarray(margins / (np.nanmax(np.abs(margins), initial=0.0) or 1.0))


def _margin_table(maps: Mapping[str, GridMap], margins: Floats) -> "DataFrame":
    import pandas as pd

    rows = []
    known = margins[np.isfinite(margins)]
    edges = np.histogram_bin_edges(known, _MARGIN_BINS)
    bins = np.where(np.isfinite(margins), np.digitize(margins, edges[1:-1]), -1)
    for name, sampled in maps.items():
        rates = sampled.violation_rate
        for index in np.unique(bins[(bins >= 0) & np.isfinite(rates)]):
            chosen = (bins == index) & np.isfinite(rates)
            rows.append((name, margins[chosen].mean(), rates[chosen].mean(), chosen.sum()))
    return pd.DataFrame(rows, columns=["agent", "margin", "violation_probability", "points"])


def _samples_table(maps: Mapping[str, GridMap], names: tuple[str, ...], margins: Floats) -> "DataFrame":
    import pandas as pd

    parts = []
    for agent, sampled in maps.items():
        steps = np.ma.masked_less(sampled.violation_steps, 0).min(axis=1).astype(float).filled(np.nan)
        part = pd.DataFrame(sampled.grid.points, columns=list(names)).assign(
            margin=margins,
            violation_rate=sampled.violation_rate,
            first_violation_step=pd.array(steps, "Int64"),
            robustness=sampled.robustness.min(axis=1),
        )
        part.insert(0, "agent", agent)
        parts.append(part)
    return pd.concat(parts, ignore_index=True)
