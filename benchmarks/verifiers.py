"""Closed-loop proofs through the command line, by default on CartPole from its start box. Wall times of one run.

The zoo's agents are from DLR-RM's rl-trained-agents, in `$SAFERL_DATA/zoo`.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import run_saferl
from benchmarks.table import Row, data_folder, show


def cases(zoo: Path) -> dict[str, list[str]]:
    ppo, dqn = (["agent=file", f"agent.path={zoo / name / 'CartPole-v1.zip'}"] for name in ("ppo", "dqn"))
    car = ["env=mountaincar", "agent=file", f"agent.path={zoo / 'dqn' / 'MountainCar-v0.zip'}"]
    smt, reach, angle = "verifier=smt", "verifier=reach", "spec.params.theta_max="
    return {
        "`smt`, default DQN, with its training": [smt],
        "`smt`, default DQN, cached": [smt],
        **{f"`smt`, zoo PPO, angle {limit}": [smt, *ppo, f"{angle}{limit}"] for limit in (0.0615, 0.07)},
        **{f"`smt`, zoo DQN, angle {limit}": [smt, *dqn, f"{angle}{limit}"] for limit in (0.15, 0.2)},
        "`reach`, zoo PPO": [reach, *ppo],
        "`reach`, zoo PPO, angle 0.079": [reach, *ppo, f"{angle}0.079"],
        "`reach`, zoo MountainCar DQN, goal in 200 steps": [reach, *car, "spec.formula=F[0,200](position >= goal)"],
        **{f"`reach`, default PPO, seed {seed}": [reach, "agent=ppo", f"seed={seed}"] for seed in range(5)},
        "`reach`, default DQN": [reach],
        "`reach`, zoo DQN": [reach, *dqn],
    }


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        for job, settings in cases(data_folder("zoo")).items():
            finished, stages = run_saferl(settings, Path(folder))
            found = "{verdict} in {seconds:.1f} s".format_map(stages["verifier"])
            yield Row(job, f"{found}; whole command {finished.seconds:.1f} s, {finished.megabytes:,.0f} MB")


if __name__ == "__main__":
    show(rows())
