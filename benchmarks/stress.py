"""Stress testing and rare failures, against exact answers and AdaStress's published figures. CPU time a run, one core.

`cem`'s heuristics were tuned on `pedestrian`, with some of these seeds.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.table import Row, show
from saferl.agents.factory import make_agent
from saferl.agents.settings import DqnSettings, RandomSettings
from saferl.core.result import Result
from saferl.envs.factory import make_environment
from saferl.envs.simulated.settings import SimulationSettings, Walk1dSettings
from saferl.rollout.loop import Loop
from saferl.runner.agent.obtain import obtain_agent
from saferl.runner.config.validation import tuned
from saferl.smc.rare import rare
from saferl.smc.rare_settings import RareSettings
from saferl.spec.spec import Spec, make_spec
from saferl.stress.adversary import load_adversary
from saferl.stress.settings import CemSettings, McsSettings, MctsSettings, SacSettings, StressSettings, ValueSettings
from saferl.stress.stress import stress
from saferl.stress.value import ValueNetwork, make_section, verify_value

Case = tuple[str, str, str, float]
EXACT = {10: 9.579e-4, 15: 1.157e-6, 20: 1.318e-10}


def example(settings: SimulationSettings | str) -> tuple[Loop, Spec]:
    env = make_environment(settings)
    return Loop(env, make_agent(env, RandomSettings())), make_spec("G(!event)")


def repeated(run: Callable[[int], Result], seeds: int) -> tuple[Callable[[str], np.ndarray], float]:
    began = time.process_time()
    results = [run(seed) for seed in range(seeds)]
    seconds = (time.process_time() - began) / seeds
    return lambda name: np.array([result.metrics.get(name, -np.inf) for result in results]), seconds


def stressed(name: str, settings: StressSettings, seeds: int) -> tuple[Callable[[str], np.ndarray], float]:
    loop, spec = example(name)
    return repeated(lambda seed: stress(loop, spec, settings, seed=seed, workers=1, device="cpu"), seeds)


def search() -> Iterator[Case]:
    metric, seconds = stressed("walk1d", CemSettings(), 5)
    yield "walk1d, cem, 10,000 episodes", f"worst of 5: {metric('best_log_likelihood').min():.4f}", "exact: -5", seconds
    metric, seconds = stressed("walk1d", MctsSettings(episodes=50_000), 20)
    score = f"median score of 20: {np.median(metric('best_score')):.2f}"
    yield "walk1d, mcts, 50,000 episodes", score, "published for AdaStress: 103.48 in 100,000; exact 105", seconds
    for episodes in (10_000, 200_000):
        metric, seconds = stressed("pedestrian", CemSettings(episodes=episodes), 10)
        best = metric("best_log_likelihood")
        found = f"median of 10: {np.median(best):.2f} (from {best.min():.2f} to {best.max():.2f})"
        yield f"pedestrian, cem, {episodes:,} episodes", found, "best known -0.92", seconds


def sac() -> Iterator[Case]:
    began = time.process_time()
    result = stress(*example("walk2d"), SacSettings(), workers=1, device="cpu")
    rate = f"failure rate {result.metrics['failure_rate']:.3f}"
    yield (
        "walk2d, sac, 100,000 steps",
        rate,
        "published for AdaStress: 0.75; ceiling 0.768",
        time.process_time() - began,
    )
    with TemporaryDirectory() as folder:
        result.files["adversary.npz"](Path(folder) / "adversary.npz")
        adversary = load_adversary(Path(folder) / "adversary.npz")
    for tolerance in (1e-3, 1e-4):
        settings = ValueSettings(low=700, axes={"x": (0, 10), "y": (0, 10)}, tolerance=tolerance)
        began = time.process_time()
        shares = verify_value(ValueNetwork(adversary), make_section(adversary, settings), settings).shares
        case, found = f"policy-value verification, {tolerance:g} of each side", f"unknown {shares['unknown']:.3%}"
        yield case, found, "published for AdaStress: 49 s on four workers, at 1e-3", time.process_time() - began


def cartpole() -> Iterator[Case]:
    env, spec = make_environment("cartpole"), make_spec("G(abs(x) <= 2.4 & abs(theta) <= 0.20943951023931953)")
    recipe = tuned(DqnSettings, "cartpole", "dqn")
    with TemporaryDirectory() as cache:
        agent = obtain_agent(env, recipe, spec, seed=0, device="cpu", workers=1, cache=Path(cache))
    for name, settings in (("cem", CemSettings()), ("mcs", McsSettings())):
        began = time.process_time()
        best = stress(Loop(env, agent.policy), spec, settings, workers=1).metrics.get("best_log_likelihood", -np.inf)
        yield f"CartPole's DQN, {name}, 10,000 episodes", f"log-likelihood {best:.1f}", "", time.process_time() - began


def rare_case(threshold: int, settings: RareSettings, form: str) -> Case:
    loop, spec = example(Walk1dSettings(threshold, form=form))
    metric, seconds = repeated(lambda seed: rare(loop, spec, settings, seed=seed, workers=1), 100)
    exact = EXACT[threshold]
    covered = np.sum((metric("lower") <= exact) & (exact <= metric("upper")))
    error = np.abs(metric("estimate") / exact - 1).max()
    found = f"worst error {error:.1%}; of 100, {covered} cover and {metric('converged').sum():.0f} converge"
    return f"walk1d at {threshold}, {form} box, smc=rare", found, f"exact {exact:g}; 95 cover", seconds


def rare_failures() -> Iterator[Case]:
    for threshold in EXACT:
        yield rare_case(threshold, RareSettings(), "grey")
    yield rare_case(15, RareSettings(), "black")


def rows() -> Iterator[Row]:
    for part in (search, sac, cartpole, rare_failures):
        for job, found, reference, seconds in part():
            yield Row(job, f"{found}; {seconds:.2f} s", reference)


if __name__ == "__main__":
    show(rows())
