"""Runs a saved failure again, or plays a saved adversary or a baseline from any start."""

from pathlib import Path

import numpy as np

from saferl.core.arrays import Floats
from saferl.core.counterexample import Counterexample
from saferl.core.errors import SafeRLError, require
from saferl.core.result import Result, Verdict
from saferl.envs.environment import Environment
from saferl.envs.simulation_env import SimulationEnvironment
from saferl.rollout.noise import Noise
from saferl.rollout.replay import replay
from saferl.rollout.script import Layout, script_of
from saferl.search.problem import StressProblem, same_traces
from saferl.stress.adversary import Adversary, NetworkAdversary, input_names, load_adversary
from saferl.stress.search import Search
from saferl.stress.settings import ReplaySettings

_BASELINES = ("random", "null", None)


def load_replayed(env: Environment, layout: Layout, settings: ReplaySettings) -> Counterexample | Adversary | None:
    """None stands for a baseline."""
    path = settings.path
    if path is None or path in _BASELINES:
        require(path == "random" or layout.step_size > 0, "stress.path=null needs a grey box, whose noise can be zero.")
        loaded: Counterexample | Adversary | None = None
    elif Path(path).suffix.lower() == ".json":
        require(not settings.start, "A saved failure has its own start. Leave out stress.start.")
        script_of(loaded := Counterexample.load(path), layout)
    else:
        loaded = load_adversary(path)
        actions = loaded.limits if isinstance(loaded, NetworkAdversary) else loaded.actions
        require(
            (loaded.inputs, actions.shape[1]) == (input_names(env), layout.step_size),
            f"{path} was trained on another problem. Use the env and disturbance settings of the run that saved it.",
        )
    require(
        isinstance(loaded, NetworkAdversary) or not settings.value.wanted,
        "stress.value needs the critics of an adversary that stress=sac has trained.",
    )
    return loaded


def replay_failure(problem: StressProblem, saved: Counterexample) -> Result:
    """With the agent in the loop. If the episode differs, the recorded actions show whether the agent is the cause."""
    script = script_of(saved, problem.layout)
    require(script.horizon <= problem.horizon, "The failure is longer than this run's episodes. Raise their limit.")
    episode = problem.run(script, real=True)
    exact = saved.trace.signals.keys() <= episode.traces.signals.keys() and same_traces(saved.trace, episode.traces)
    summary = "The episode replayed exactly, to the last bit of every signal"
    if not exact:
        known = set(problem.loop.env.action_names) <= saved.trace.signals.keys()
        by_agent = known and same_traces(replay(problem.loop, saved), saved.trace)
        summary = f"The episode differs from the saved one, because the {'agent' if by_agent else 'environment'} does"
    confirmed = problem.confirm(script) if episode.failed[0] else None
    metrics: dict[str, float] = {"episodes": 1, "failures": int(bool(confirmed)), "exact": int(exact)}
    scope = problem.loop.scope(region="the saved start", horizon=script.horizon)
    if not confirmed:
        return Result(f"{summary}. It does not violate the formula.", Verdict.UNKNOWN, scope, metrics)
    failure, log_likelihood = confirmed
    metrics |= {"best_log_likelihood": log_likelihood} if problem.ranked else {}
    summary = f"{summary}. It violates the formula at step {failure.violation_step}."
    return Result(summary, Verdict.VIOLATED, scope, metrics, counterexamples=[failure])


def play(search: Search, settings: ReplaySettings, adversary: Adversary | None) -> None:
    problem = search.problem
    start = start_normals(problem.loop.env, problem.loop.noise, settings.start)
    while search.left:
        scripts = search.sample(search.left)
        np.copyto(scripts.normals[:, : len(start)], start, where=~np.isnan(start))
        search.run(scripts, adversary or (None if settings.path == "random" else problem.undisturbed))


def start_normals(env: Environment, noise: Noise, values: dict[str, float]) -> Floats:
    """The first numbers of a script that starts there. NaN for what stays random."""
    from scipy.special import ndtri

    if not values:
        return np.empty(0)
    if isinstance(env, SimulationEnvironment):
        return env.start_normals(values)
    model, box, drawn = env.require_model("stress.start"), noise.start_box, noise.drawn()[0].get("start")
    if box is None or drawn is None:
        raise SafeRLError("This environment draws its own start. Choose it with disturbance.start.NAME=[low,high].")
    point = np.full(len(drawn), np.nan)
    for name, value in values.items():
        point[index := model.index(name, "stress.start")] = value
        require(
            box.low[index] <= value <= box.high[index],
            f"stress.start.{name} lies outside the start box. Widen that with disturbance.start.{name}=[low,high].",
        )
    return np.asarray(ndtri(np.clip((point - box.low)[drawn] / (box.high - box.low)[drawn], 1e-16, 1 - 1e-16)))
