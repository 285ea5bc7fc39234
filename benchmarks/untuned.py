"""Every stage on inputs that nothing was tuned to. Wall times of one run, and the largest process's peak memory.

"Command" is the whole run, with MLflow, plots and the report. "Library" is the stage's function alone, without the
checks before it, in a fresh process whose memory includes its imports. Agents are cached, except where their training
is timed. `INPUTS` in the script has the settings.
"""

import pickle
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import run_module, run_saferl
from benchmarks.table import Row, show
from saferl.runner.config.composition import compose


def nested(depth: int) -> str:
    layers = ("G[0,2]({})", "(abs(x) < 2.4 & {})", "(x_dot > 3 | {})", "(WX({}) & theta < 0.2)", "!(x > 2 | !({}))")
    formula = "abs(theta) < 0.2"
    for level in range(depth):
        formula = layers[level % len(layers)].format(formula)
    return f'spec.formula="G({formula})"'


ANY = ["monitor", "risk=logistic", "smc=sequential"]
REPAIR = "repair=penalty repair.rounds=1 repair.steps=20000"
REACH = "verifier=reach verifier.timeout=60"
WITH_MODEL = [*ANY, "stress=cem", "verifier=sampling", "verifier=smt", "verifier=crown", REACH]
FINITE = ["agent", *ANY, "stress=mcts", "shield=game", "shield=probabilistic", "verifier=exact"]
#: The settings of each input, and those of each stage that is timed on it.
INPUTS = {
    "256x256 ReLU": (
        ["agent=dqn", "agent.hidden=[256,256]"],
        ["agent", *WITH_MODEL, f"{REPAIR} spec.params.theta_max=0.05"],
    ),
    "400x300 tanh": (["agent=ppo", "agent.hidden=[400,300]", "agent.steps=50000"], ["agent", *WITH_MODEL]),
    "Acrobot": (
        ["env=gym", "env.id=Acrobot-v1", 'spec.formula="G(abs(obs[4]) < 7)"'],
        ["agent", *ANY, "stress=mcts stress.episodes=2000", "shield=learned shield.train=false", REPAIR],
    ),
    "Taxi": (["env=gym", "env.id=Taxi-v4", "agent=q_learning", 'spec.formula="G(reward > -10)"'], FINITE),
    "10x10 map": (["env=gridworld", "env.map=generated", "env.size=10", "env.walls=18", "env.seed=3"], FINITE),
    "formula 100 deep": (["agent=heuristic", nested(100)], [*WITH_MODEL, "shield=predictive"]),
    # The deeper one is refused at once: it has too many cases for a shield's grid.
    "formula 5 deep": (["agent=heuristic", nested(5)], ["shield=game"]),
    "ten times the default": (
        ["agent=dqn"],
        [
            "monitor.episodes=1000", "risk=logistic risk.horizon=200",
            "smc=fixed smc.episodes=100000", "stress=cem stress.episodes=100000",
            "verifier=sampling verifier.horizon=1000", "verifier=sampling verifier.resolution=130",
            "verifier=smt verifier.boxes=100", "verifier=smt verifier.horizon=100",
            "verifier=crown verifier.horizon=100",
        ],
    ),
}  # fmt: skip


def measure(name: str, base: Sequence[str], stage: str, folder: Path) -> Row:
    group, settings = re.split("[=. ]", stage)[0], [*base, *(word for word in stage.split() if "=" in word)]
    # The library's side gets a cache of its own wherever the timed work would be found in it.
    cache = ["cache=library"] * (group in ("agent", "shield", "repair"))
    (folder / "experiment.pickle").write_bytes(pickle.dumps(compose([*settings, *cache])))
    command, stages = run_saferl(settings, folder)
    library = run_module("benchmarks.untuned_stage", ["experiment.pickle", group], folder)
    seconds, verdict = float(library.output.split()[-1]), stages[group]["verdict"]
    times = f"command {command.seconds:.1f} s, {command.megabytes:,.0f} MB; "
    times += f"library {seconds:.1f} s, {library.megabytes:,.0f} MB"
    return Row(f"{name}: `{stage}`", f"{times}; {verdict}" if verdict else times)


def rows(names: Sequence[str]) -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        # Creates the store, and trains the default agent.
        run_saferl([], Path(folder))
        for name in names:
            base, stages = INPUTS[name]
            yield from (measure(name, base, stage, Path(folder)) for stage in stages)


if __name__ == "__main__":
    show(rows(sys.argv[1:] or list(INPUTS)))
