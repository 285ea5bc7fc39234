"""From an environment and a spec to a shield, through the cache."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from saferl.core.errors import SafeRLError, require
from saferl.core.result import Result, Scope
from saferl.core.stored import replacing
from saferl.envs.environment import Environment
from saferl.finite import game, mdp
from saferl.finite.formula_table import track
from saferl.finite.product import Product, require_memory
from saferl.finite.storm import write_mdp
from saferl.rollout.noise import Noise
from saferl.rollout.settings import Disturbance
from saferl.rollout.workers import worker_count
from saferl.shield.archive import FILE_NAME, solver_key
from saferl.shield.finite_shield import FiniteShield, GameShield, ProbabilisticShield, Solved
from saferl.shield.follower import safety_automaton
from saferl.shield.game import describe_game, solve_game
from saferl.shield.grid.shield import GridShield
from saferl.shield.grid_synthesis import GridGame
from saferl.shield.probabilistic import describe_risks, solve_risks
from saferl.shield.settings import GameSettings, ProbabilisticSettings, SynthesisSettings
from saferl.shield.store import load_shield, save_shield
from saferl.spec.spec import Spec

_GAME, _UNDISTURBED = GameSettings(), Disturbance()


class Synthesis(NamedTuple):
    shield: FiniteShield | GridShield
    result: Result


def check_shield(
    env: Environment, spec: Spec, disturbance: Disturbance, settings: SynthesisSettings
) -> Product | GridGame:
    """Refuses what cannot be shielded, or would not fit into memory. Returns what is to be solved."""
    if isinstance(settings, GameSettings) and env.finite is None:
        env.require_model("Without a finite model, shield=game")
        return GridGame(env, spec, disturbance, settings)
    sure = not isinstance(settings, ProbabilisticSettings)
    user = "shield=game" if sure else "shield=probabilistic"
    model = env.require_finite(user)
    env.check_signals(spec.formula.signals)
    safety_automaton(spec.formula, env.step_signals, user)
    require(
        Noise(disturbance, env).action is None or not sure,
        "disturbance.action replaces actions after the shield, so shield=game could promise nothing. "
        "Use shield=probabilistic, which takes that noise into account.",
    )
    product = Product(model, track(model, spec.formula, env.max_steps, play_on=sure))
    needed: float = game.memory_needed(product)
    if not sure or settings.export:
        needed += mdp.memory_needed(model, product.size)
    require_memory(needed, product.size, settings.memory_gb, "shield.memory_gb")
    return product


def make_shield(
    env: Environment,
    spec: Spec,
    settings: SynthesisSettings = _GAME,
    disturbance: Disturbance = _UNDISTURBED,
    *,
    workers: int | None = None,
    cache: Path | None = None,
) -> Synthesis:
    """Raises `UnrealizableError` if a game shield does not exist, and `ShieldNotFoundError` if no grid gives one."""
    product = check_shield(env, spec, disturbance, settings)
    if isinstance(product, GridGame):
        return Synthesis(*product.synthesise(workers=workers, cache=cache))
    kind: Callable[..., FiniteShield]
    if isinstance(settings, ProbabilisticSettings):
        noise = Noise(disturbance, env).action
        given = (settings, 0.0 if noise is None else float(noise[0]), env.max_steps or settings.horizon)
        kind, describe, compute = ProbabilisticShield, describe_risks, partial(solve_risks, product, *given)
        inputs = repr((settings.horizon, settings.threshold, settings.relative, *given[1:]))
    else:
        kind, describe, compute = GameShield, describe_game, partial(solve_game, product, spec.formula.text)
        inputs = "game"
    path = None if cache is None else cache / "shields" / f"{_cache_key(env, product, inputs)}.npz"
    found = _look_up(env, path)
    shield = kind(product, settings, env.fingerprint, found or compute(worker_count(workers)))
    if path is not None and found is None:
        with replacing(path) as draft:
            save_shield(shield, draft)

    files: dict[str, Callable[[Path], object]] = {FILE_NAME: partial(save_shield, shield)}
    if settings.export:
        files["model.drn"] = partial(_export, product)
    result = Result(
        describe(shield.solved),
        scope=Scope("every start state", "whole episodes", str(disturbance), str(shield), "real, through its model"),
        metrics={**shield.solved.metrics, "cached": int(found is not None)},
        files=files,
    )
    if product.tracker.clock:
        note = f"The formula depends on when the episode ends, so states count the steps up to {product.tracker.clock}."
        result = replace(result, assumptions=[note])
    return Synthesis(shield, result)


def _cache_key(env: Environment, product: Product, inputs: str) -> str:
    """Not the formula's text but its tables, which hold its params too."""
    tracker = product.tracker
    return solver_key(
        (env.fingerprint, inputs, tracker.labels.signals, tracker.clock), tracker.first, tracker.following
    )


def _look_up(env: Environment, path: Path | None) -> Solved | None:
    # A missing or damaged entry is computed again.
    with suppress(SafeRLError):
        if path is not None and isinstance(shield := load_shield(env, path), FiniteShield):
            return shield.solved
    return None


def _export(product: Product, path: Path) -> None:
    unfolded = mdp.unfold_product(product)
    write_mdp(unfolded, product.open_obligation(unfolded.nodes), path)
