"""Shields on continuous states: the wall time to make one, and what it lets through in the real environment.

The zoo's agent is from DLR-RM's rl-trained-agents, in `$SAFERL_DATA/zoo`.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.table import Row, data_folder, show
from saferl.agents.factory import make_agent
from saferl.agents.settings import DqnSettings, RandomSettings
from saferl.core.shield import INTERVENED, Shield
from saferl.core.traces import Traces
from saferl.envs.environment import Environment
from saferl.envs.factory import make_environment
from saferl.rollout.engine import stream
from saferl.rollout.loop import Loop
from saferl.runner.agent.obtain import obtain_agent
from saferl.runner.config.validation import tuned
from saferl.shield.grid_synthesis import GridGame
from saferl.shield.predictive import make_predictive_shield
from saferl.spec.formula import Formula
from saferl.spec.spec import Spec, make_spec

FORMULAS = {
    "cartpole": "G(abs(x) <= 2.4 & abs(theta) <= 0.20943951023931953)",
    "mountaincar": "G(position > -1.2)",
    "pendulum": "G(abs(theta_dot) < 8)",
}
MAIN_STEPS, OTHER_STEPS = 10_000_000, 50_000


def tally(formula: Formula, traces: Traces) -> list[float]:
    """Steps, violating episodes and replaced actions."""
    replaced = traces[INTERVENED]
    return [len(replaced) - len(traces), int((~formula.evaluate(traces).satisfied).sum()), np.nansum(replaced)]


def measure(loop: Loop, formula: Formula, steps: int) -> str:
    totals = np.zeros(3)
    with closing(stream(loop, partial(tally, formula), signals=[*formula.signals, INTERVENED], real=True)) as batches:
        while totals[0] < steps:
            totals += next(batches)
    return f"{totals[1]:.0f} violations in {totals[0]:,.0f} steps; {totals[2] / totals[0]:.1%} of actions replaced"


def cartpole_rows(env: Environment, spec: Spec, shield: Shield, zoo: Path) -> Iterator[Row]:
    loop = Loop(env, make_agent(env, zoo / "ppo" / "CartPole-v1.zip"), shield=shield)
    yield Row("the zoo's PPO under it", measure(loop, spec.formula, OTHER_STEPS))
    settings = tuned(DqnSettings, "cartpole", "dqn")
    with tempfile.TemporaryDirectory() as cache:
        agent = obtain_agent(env, settings, spec, seed=0, device="cpu", workers=1, cache=Path(cache), shield=shield)
    found = "{training_violations:,.0f} violations in {steps:,.0f} steps".format_map(agent.result.metrics)
    yield Row("training the default DQN under it", found)


def rows() -> Iterator[Row]:
    zoo = data_folder("zoo")
    for name, text in FORMULAS.items():
        env = make_environment(name)
        spec = make_spec(text, env.signals)
        for make in (GridGame(env, spec).synthesise, partial(make_predictive_shield, env, spec)):
            began = time.perf_counter()
            shield, _ = make()
            seconds, is_main = time.perf_counter() - began, (name, shield.name) == ("cartpole", "game")
            loop = Loop(env, make_agent(env, RandomSettings()), shield=shield)
            found = measure(loop, spec.formula, MAIN_STEPS if is_main else OTHER_STEPS)
            yield Row(f"{name}, `shield={shield.name}`, a random agent", f"made in {seconds:.1f} s; {found}")
            yield from cartpole_rows(env, spec, shield, zoo) if is_main else ()


if __name__ == "__main__":
    show(rows())
