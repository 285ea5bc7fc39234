"""Closed-loop proofs through the command line: `python -m benchmarks.verifiers ZOO_FOLDER [smt] [reach] [ppo] [dqn]`.

ZOO_FOLDER holds agents of the RL Baselines3 Zoo in its own layout. Seconds are wall times of the verifier stage and of
the whole command. Each case is one run.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def cases(zoo: Path) -> dict[str, dict[str, list[str]]]:
    ppo, dqn = (["agent=file", f"agent.path={zoo / name / 'CartPole-v1.zip'}"] for name in ("ppo", "dqn"))
    car = ["env=mountaincar", "agent=file", f"agent.path={zoo / 'dqn' / 'MountainCar-v0.zip'}"]
    smt, reach, angle = "verifier=smt", "verifier=reach", "spec.params.theta_max="
    return {
        "smt": {
            "default DQN, with training": [smt],
            "default DQN, cached": [smt],
            **{f"zoo PPO, angle {limit}": [smt, *ppo, f"{angle}{limit}"] for limit in (0.0615, 0.07)},
            **{f"zoo DQN, angle {limit}": [smt, *dqn, f"{angle}{limit}"] for limit in (0.15, 0.2)},
        },
        "reach": {
            "zoo PPO": [reach, *ppo],
            "zoo PPO, angle 0.079": [reach, *ppo, f"{angle}0.079"],
            "zoo MountainCar DQN, goal in 200 steps": [reach, *car, "spec.formula=F[0,200](position >= goal)"],
        },
        "ppo": {f"default PPO, seed {seed}": [reach, "agent=ppo", f"seed={seed}"] for seed in range(5)},
        "dqn": {"default DQN": [reach], "zoo DQN": [reach, *dqn]},
    }


def main() -> None:
    parts = cases(Path(sys.argv[1]).resolve())
    print("| case | verdict | stage s | command s | metrics |\n| --- | --- | ---: | ---: | --- |")
    with TemporaryDirectory() as folder:
        for part in sys.argv[2:] or parts:
            for label, settings in parts[part].items():
                began = time.perf_counter()
                command = [sys.executable, "-m", "saferl", *settings, "hydra.run.dir=run"]
                subprocess.run(command, cwd=folder, check=True, capture_output=True)
                seconds = time.perf_counter() - began
                stage = json.loads(Path(folder, "run", "summary.json").read_bytes())["stages"]["verifier"]
                metrics = ", ".join(f"{name} {value:,g}" for name, value in stage["metrics"].items() if value)
                row = [f"{part}: {label}", stage["verdict"], f"{stage['seconds']:.1f}", f"{seconds:.1f}", metrics]
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
