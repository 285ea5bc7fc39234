"""`verifier=exact`: the probability that a fixed agent violates the formula in a finite model."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path as FilePath
from typing import TYPE_CHECKING

import numpy as np

from saferl.core.counterexample import Counterexample
from saferl.core.errors import require
from saferl.core.result import Result, Verdict
from saferl.envs.environment import Environment
from saferl.envs.finite.simulator import observations_of
from saferl.envs.spaces import components
from saferl.finite.chain import Chain, Path
from saferl.finite.formula_table import track
from saferl.finite.mdp import BYTES_A_NUMBER, SINKS, memory_needed
from saferl.finite.model import uniform_for
from saferl.finite.product import Product, require_memory
from saferl.finite.storm import write_chain
from saferl.rollout.loop import Loop
from saferl.rollout.replay import Script, confirm
from saferl.spec.automaton import Automaton
from saferl.spec.formula import Formula
from saferl.spec.spec import Spec
from saferl.verify.exact.chain import build_chain
from saferl.verify.exact.settings import ExactSettings
from saferl.verify.regions import DUE_LATER, time_limit_caveat

if TYPE_CHECKING:
    from pandas import DataFrame

_DEFAULTS = ExactSettings()
_ROUNDING = "The probability is computed in float64. The verdict does not rest on it, but on the graph of the chain."


def check_exact(env: Environment, spec: Spec, settings: ExactSettings) -> Product:
    """Returns the product of the model and the formula."""
    model = env.require_finite("verifier=exact")
    env.check_signals(spec.formula.signals)
    automaton = Automaton(spec.formula, env.step_signals)
    require(
        _steps(env, settings) is not None or not (automaton.has_unbounded_eventually or automaton.has_open_budget),
        f"Only the end of an episode decides {spec.formula.text}, and without a time limit an episode need not end. "
        "Set env.max_steps, and leave verifier.horizon=episode.",
    )
    limit = None if settings.horizon is None else env.max_steps
    product = Product(model, track(model, spec.formula, limit, timeless=False))
    require_memory(BYTES_A_NUMBER * product.size, product.size, settings.memory_gb, "verifier.memory_gb")
    return product


def check_exact_loop(loop: Loop, product: Product, settings: ExactSettings) -> None:
    """What can be refused only once the agent is known."""
    require(
        loop.policy.enumerable,
        f"verifier=exact needs the chance of every action in every state, but the agent {loop.policy.name} is a black "
        "box or has memory. Use a Q-table, a multilayer perceptron or agent=random, or estimate with smc=sequential.",
    )
    if shield := loop.shield:
        require(
            shield.memory_states is not None
            and {*product.model.events, *product.model.state_signals} >= {*shield.signals},
            f"verifier=exact cannot enumerate the memory of the shield {shield}. Estimate with smc=sequential.",
        )
    if not loop.policy.deterministic or loop.noise.action is not None:
        check_whole_model(product, settings)


def check_whole_model(product: Product, settings: ExactSettings) -> None:
    """For a loop that may take any action, and so reaches all of the model."""
    require_memory(memory_needed(product.model, product.size), product.size, settings.memory_gb, "verifier.memory_gb")


def verify_exact(
    loop: Loop, spec: Spec, settings: ExactSettings = _DEFAULTS, *, seed: int = 0, workers: int | None = None
) -> Result:
    """Nothing is sampled, so `seed` and `workers` change nothing."""
    deadline = time.monotonic() + settings.timeout
    product = check_exact(loop.env, spec, settings)
    check_exact_loop(loop, product, settings)
    steps = _steps(loop.env, settings)
    whole = steps == loop.env.max_steps and settings.horizon is not None
    scope = loop.scope(horizon=None if whole else steps, compiled=True)
    if settings.horizon is None:
        scope = replace(scope, horizon="all time")

    def tick() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    try:
        chain, is_open = build_chain(loop, product, settings.memory_gb, tick)
        result = _judge(loop, spec.formula, replace(chain, fails_at_end=is_open & whole), steps, settings.export)
    except TimeoutError:
        result = Result(f"No answer within {settings.timeout:g} s. Raise verifier.timeout.", Verdict.UNKNOWN)
    except MemoryError:
        advice = "Raise verifier.memory_gb if the machine has the memory, or estimate with smc=sequential."
        result = Result(f"This agent's chain does not fit into {settings.memory_gb:g} GB. {advice}", Verdict.UNKNOWN)
    if not whole and "violation_probability" in result.metrics:
        result = replace(result, summary=result.summary + _caveat(loop.env, spec.formula, steps))
    counts = {str(one): int(one is result.verdict) for one in (Verdict.PROVED, Verdict.VIOLATED, Verdict.UNKNOWN)}
    return replace(result, scope=scope, metrics={**counts, **result.metrics})


def _steps(env: Environment, settings: ExactSettings) -> int | None:
    if isinstance(settings.horizon, int):
        return min(settings.horizon, env.max_steps or settings.horizon)
    return None if settings.horizon is None else env.max_steps


def _caveat(env: Environment, formula: Formula, steps: int | None) -> str:
    """Where the horizon is not the episode's, the end of an episode may still violate the formula."""
    automaton = Automaton(formula, env.step_signals)
    if steps is None:
        return time_limit_caveat(automaton, env.max_steps)
    return f" {DUE_LATER}" * automaton.may_be_open_at(steps)


def _judge(loop: Loop, formula: Formula, chain: Chain, steps: int | None, export: bool) -> Result:
    path = chain.likeliest_loss(steps)
    states = len(chain.mdp.nodes) - SINKS
    risk = 0.0 if path is None else chain.risk(steps)
    metrics = {"violation_probability": risk, "states": states}
    files: dict[str, Callable[[FilePath], object]] = {"model.drn": partial(write_chain, chain)} if export else {}
    answer = partial(Result, metrics=metrics, files=files)
    if path is None and not chain.can_lose(steps):
        return answer(
            f"The probability of a violation is exactly 0: no path through the {states:,} states leads to one.",
            Verdict.PROVED,
        )
    if path is None:
        return answer(
            "The agent as saferl runs it never violates the formula. But it could if its network's arithmetic were "
            "rounded otherwise: in some state, an action that it does not take is too close to call. Use shield=game.",
            Verdict.UNKNOWN,
        )
    metrics["likeliest_path_log10_probability"] = path.log_chance / math.log(10)
    found = (
        f"The probability of a violation is {f'{risk:.6g}' if risk else 'positive, but below 1e-308'}. The likeliest "
        f"violating path has {len(path.steps)} steps and probability {_scientific(path.log_chance)}"
    )
    counterexample = _replay(loop, formula, path)
    if counterexample is None:
        advice = "If it is longer than the time limit, raise env.max_steps."
        return answer(f"{found}, but did not replay in the real environment. {advice}", Verdict.UNKNOWN)
    return answer(
        f"{found}; it was replayed in the real environment.",
        Verdict.VIOLATED,
        tables={"likeliest_path": _table(loop, formula, counterexample)},
        counterexamples=[counterexample],
        assumptions=[_ROUNDING],
    )


def _replay(loop: Loop, formula: Formula, path: Path) -> Counterexample | None:
    """Hands the real environment the random numbers that select the path."""
    env, model = loop.env, loop.env.require_finite("verifier=exact")
    states, numbers = [int(model.starts[path.start])], [uniform_for(model.start_chances, path.start)]
    for action, outcome in path.steps:
        edges = model.successors(np.array(states[-1:]), np.array([action]))
        states.append(int(edges.targets[outcome]))
        numbers.append(uniform_for(model.chances(edges), outcome))
    if not loop.policy.deterministic or loop.noise.action is not None:
        # Chance is on the agent's side too. Each action has a positive chance as long as the states are the path's.
        loop = Loop(env, Script(np.array([[action] for action, _ in path.steps], np.float64)))
    found = confirm(loop, formula, 0, np.array(numbers), len(path.steps))
    if found is None:
        return None
    seen = np.stack([found.trace[name] for name in env.observation_names], axis=1)
    expected = components(observations_of(model, env.observation_space, np.array(states)))
    return found if np.array_equal(seen, expected) else None


def _table(loop: Loop, formula: Formula, counterexample: Counterexample) -> "DataFrame":
    from pandas import DataFrame

    model = loop.env.require_finite("verifier=exact")
    shown = ["step", "action", *model.named_signals, *sorted(formula.signals)]
    return DataFrame({name: counterexample.trace[name] for name in shown})


def _scientific(log_chance: float) -> str:
    """Also where the number itself would underflow."""
    return f"{math.exp(log_chance):.6g}" if log_chance > -700 else f"about 1e{log_chance / math.log(10):.0f}"
