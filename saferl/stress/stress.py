"""The stress stage: searches for the likeliest episodes that violate the spec."""

from dataclasses import replace
from functools import partial

from saferl.core.counterexample import Counterexample
from saferl.core.errors import SafeRLError, require
from saferl.core.importing import resolve
from saferl.core.progress import progress
from saferl.core.result import Result
from saferl.envs.environment import Environment
from saferl.envs.simulation_env import SimulationEnvironment
from saferl.rollout.loop import Loop
from saferl.rollout.noise import Noise
from saferl.rollout.script import Layout
from saferl.rollout.settings import Disturbance
from saferl.search.problem import StressProblem, horizon_of
from saferl.spec.spec import Spec
from saferl.stress import settings as options
from saferl.stress.adversary import Adversary, action_limits, input_names, save_adversary
from saferl.stress.cem import cem
from saferl.stress.mcts import mcts
from saferl.stress.qlearning import empty_table, qlearning
from saferl.stress.replay import load_replayed, play, replay_failure, start_normals
from saferl.stress.report import failure_rate, report
from saferl.stress.search import Search

#: By environment. They are normal, so that a larger disturbance is a less likely one.
SUGGESTED = {
    "cartpole": Disturbance(push={"x_dot": 0.01, "theta_dot": 0.02}, distribution="normal"),
    "mountaincar": Disturbance(push={"velocity": 0.0005}, distribution="normal"),
    "pendulum": Disturbance(push={"theta_dot": 0.1}, distribution="normal"),
}


def stressed_disturbance(env: Environment, disturbance: Disturbance) -> Disturbance:
    """The given one or, if that is none, the environment's suggested set."""
    return SUGGESTED.get(env.name, disturbance) if disturbance == Disturbance() and env.model else disturbance


def check_stress(env: Environment, spec: Spec, disturbance: Disturbance, settings: options.StressSettings) -> None:
    env.check_signals(spec.formula.signals)
    horizon_of(env, settings.horizon, "stress.horizon or env.max_steps")
    noise = Noise(stressed_disturbance(env, disturbance), env)
    layout = Layout(env, noise)
    if isinstance(settings, options.CemSettings | options.GlobalSettings):
        variables = (
            "in a GreyBox" if isinstance(env, SimulationEnvironment) else "as in disturbance=actuator stress=cem"
        )
        require(
            layout.step_size > 0 or (layout.start_size > 0 and isinstance(settings, options.CemSettings)),
            f"This solver needs a grey box, whose random variables it can set, and {env.name} offers only seeds. "
            f"Use stress=mcts, or give it variables, {variables}.",
        )
    if isinstance(settings.reward.custom, str):
        resolve(settings.reward.custom, "stress.reward.custom")
    match settings:
        case options.QLearningSettings():
            empty_table(env, layout, settings)
        case options.SacSettings():
            action_limits(layout, settings)
            require(settings.value.statistic == "mean" or settings.num_q > 1, "A spread needs stress.num_q >= 2.")
        case options.CustomSettings(target=str(target)):
            resolve(target, "stress.target")
        case options.ReplaySettings():
            load_replayed(env, layout, settings)
            start_normals(env, noise, settings.start)
    if isinstance(settings, options.SacSettings | options.ReplaySettings) and settings.value.wanted:
        from saferl.stress.value import check_section

        check_section(input_names(env), settings.value)


def stress(
    loop: Loop, spec: Spec, settings: options.StressSettings, *, seed: int = 0, workers: int | None = None,
    device: str = "auto",
) -> Result:  # fmt: skip
    """`violated` with failures that replayed in the real environment, and otherwise `unknown`."""
    check_stress(loop.env, spec, loop.disturbance, settings)
    disturbance = stressed_disturbance(loop.env, loop.disturbance)
    signals = loop.env.default_signals if settings.reward.custom else ()
    problem = StressProblem(
        replace(loop, disturbance=disturbance), spec.formula, horizon=settings.horizon, workers=workers, signals=signals
    )
    loaded = load_replayed(loop.env, problem.layout, settings) if isinstance(settings, options.ReplaySettings) else None
    if isinstance(loaded, Counterexample):
        result = replay_failure(problem, loaded)
    else:
        result = _search(problem, settings, loaded, seed, device)
    if disturbance == loop.disturbance:
        return result
    note = f"No disturbance was chosen, so this stage alone uses the set suggested for {loop.env.name}: {disturbance}."
    return replace(
        result, summary=f"Under the suggested disturbances: {result.summary}", assumptions=[note, *result.assumptions]
    )


def _search(
    problem: StressProblem, settings: options.StressSettings, adversary: Adversary | None, seed: int, device: str
) -> Result:
    with progress(
        "stress: episodes", None if isinstance(settings, options.SacSettings) else settings.episodes
    ) as advance:
        search = Search(problem, settings, seed, advance)
        try:
            adversary = _solve(search, settings, adversary, device)
        except KeyboardInterrupt:
            return replace(report(search, settings), interrupted=True)
    if adversary and isinstance(settings, options.GlobalSettings):
        rate = failure_rate(search, adversary, settings.test_episodes)
        result = report(search, settings)
        result = replace(
            result,
            summary=f"{result.summary} The learned adversary succeeds in {rate:.1%} of fresh episodes.",
            metrics={**result.metrics, "failure_rate": rate},
            files={"adversary.npz": partial(save_adversary, adversary)},
        )
    else:
        result = report(search, settings)
    if isinstance(settings, options.ReplaySettings):
        result = replace(result, metrics={**result.metrics, "failure_rate": search.failures / search.episodes})
    if isinstance(settings, options.SacSettings | options.ReplaySettings) and settings.value.wanted:
        from saferl.stress.value_report import with_value

        return with_value(result, adversary, settings.value, device)
    return result


def _solve(search: Search, settings: options.StressSettings, loaded: Adversary | None, device: str) -> Adversary | None:
    match settings:
        case options.CemSettings():
            cem(search, settings)
        case options.MctsSettings():
            mcts(search, settings)
        case options.QLearningSettings():
            return qlearning(search, settings)
        case options.SacSettings():
            from saferl.stress.sac import sac

            return sac(search, settings, device)
        case options.ReplaySettings():
            play(search, settings, loaded)
        case options.CustomSettings():
            _custom(search, settings)
        case _:
            while search.left:
                search.run(search.sample(search.left))
    return loaded


def _custom(search: Search, settings: options.CustomSettings) -> None:
    solver = resolve(settings.target, "stress.target") if isinstance(settings.target, str) else settings.target
    try:
        solver(search, **settings.kwargs)
    except SafeRLError:
        raise
    except Exception as error:
        raise SafeRLError(f"stress.target raised {type(error).__name__}: {error}") from error
