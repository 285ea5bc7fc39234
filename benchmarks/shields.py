"""Shields on continuous states: the time to make one, and what it lets through in the real environment.

python -m benchmarks.shields [--steps 10000000] [--agent CARTPOLE_AGENT.zip]
"""

import argparse
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from saferl.agents.factory import make_agent
from saferl.agents.settings import DqnSettings, HeuristicSettings, RandomSettings
from saferl.core.shield import INTERVENED, Shield
from saferl.core.traces import Traces
from saferl.envs.environment import Environment
from saferl.envs.factory import make_environment
from saferl.rollout.engine import stream
from saferl.rollout.loop import Loop
from saferl.runner.agent_stage import obtain_agent
from saferl.shield.grid_synthesis import GridGame
from saferl.shield.predictive import make_predictive_shield
from saferl.spec.formula import Formula
from saferl.spec.spec import Spec, make_spec

FORMULAS = {
    "cartpole": "G(abs(x) <= 2.4 & abs(theta) <= 0.20943951023931953)",
    "mountaincar": "G(position > -1.2)",
    "pendulum": "G(abs(theta_dot) < 8)",
}
OTHER_STEPS = 50_000


def tally(formula: Formula, traces: Traces) -> list[float]:
    """Steps, violating episodes and replaced actions."""
    replaced = traces[INTERVENED]
    return [len(replaced) - len(traces), int((~formula.evaluate(traces).satisfied).sum()), np.nansum(replaced)]


def measure(loop: Loop, formula: Formula, steps: int) -> str:
    began, totals = time.perf_counter(), np.zeros(3)
    with closing(stream(loop, partial(tally, formula), signals=[*formula.signals, INTERVENED], real=True)) as batches:
        while totals[0] < steps:
            totals += next(batches)
    speed = totals[0] / (time.perf_counter() - began)
    return f"{totals[0]:,.0f} | {totals[1]:.0f} | {totals[2] / totals[0]:.3%} | {speed:,.0f}"


def training_row(env: Environment, spec: Spec, shield: Shield, settings: DqnSettings) -> str:
    with tempfile.TemporaryDirectory() as cache:
        agent = obtain_agent(env, settings, spec, seed=0, device="cpu", workers=1, cache=Path(cache), shield=shield)
    metrics = agent.result.metrics
    counts = " | ".join(f"{metrics[key]:,.0f}" for key in ("training_violations", "training_episodes", "steps"))
    return f"| DQN trained under the CartPole shield: violations in training | {counts} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000_000, help="for the random agent under CartPole's game")
    parser.add_argument("--agent", help="the file of a CartPole agent")
    arguments = parser.parse_args()
    print("| environment | shield | made in, s (CPU) | agent | real steps | violations | replaced | steps a second |")
    print("| --- " * 8 + "|")
    training = ""
    for name, text in FORMULAS.items():
        env = make_environment(name)
        spec = make_spec(text, env.signals)
        agents = {"random": make_agent(env, RandomSettings()), "heuristic": make_agent(env, HeuristicSettings())}
        if name == "cartpole" and arguments.agent:
            agents["file"] = make_agent(env, arguments.agent)
        for make in (GridGame(env, spec).synthesise, partial(make_predictive_shield, env, spec)):
            began, cpu = time.perf_counter(), time.process_time()
            shield, _ = make()
            seconds = f"{time.perf_counter() - began:.1f} ({time.process_time() - cpu:.1f})"
            for label, agent in agents.items():
                long = (name, shield.name, label) == ("cartpole", "game", "random")
                row = measure(Loop(env, agent, shield=shield), spec.formula, arguments.steps if long else OTHER_STEPS)
                print(f"| {name} | {shield.name} | {seconds} | {label} | {row} |", flush=True)
            if (name, shield.name) == ("cartpole", "game"):
                training = training_row(env, spec, shield, DqnSettings())
    print("\n| training | violations | episodes | steps |", "| --- " * 4 + "|", training, sep="\n")


if __name__ == "__main__":
    main()
