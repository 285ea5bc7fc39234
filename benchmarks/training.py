"""The default DQN on CartPole, seed by seed: `python -m benchmarks.training [dqn] [peer]`.

The peer is Stable-Baselines3's DQN with the RL Zoo's CartPole settings and a 64x64 network, trained for the zoo's
50,000 steps. Times are CPU times on one core, with the scoring of checkpoints and without imports. Each agent is then
run on fresh episodes, in the real environment for its return and for twenty time limits in the model.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import yaml
from stable_baselines3 import DQN

from saferl.agents.factory import make_agent
from saferl.agents.settings import DqnSettings
from saferl.core.policy import Policy
from saferl.envs.environment import Environment
from saferl.envs.factory import make_environment
from saferl.envs.settings import ClassicSettings
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.runner.agent_stage import obtain_agent
from saferl.runner.options import CONF
from saferl.spec.spec import make_spec

SEEDS = range(5)
EPISODES = 100
LONG_STEPS = 10_000
_ZOO_STEPS = 50_000


def zoo_dqn(env: Environment, seed: int) -> DQN:
    return DQN(
        "MlpPolicy", env.make(), learning_rate=2.3e-3, batch_size=64, buffer_size=100_000, learning_starts=1000,
        target_update_interval=10, train_freq=256, gradient_steps=128, exploration_fraction=0.16,
        exploration_final_eps=0.04, seed=seed, device="cpu",
    )  # fmt: skip


def trained(name: str, env: Environment, seed: int, folder: Path) -> tuple[Policy, int]:
    """The agent, and the steps that it took."""
    if name == "peer":
        zoo_dqn(env, seed).learn(_ZOO_STEPS).save(folder / "peer.zip")
        return make_agent(env, folder / "peer.zip"), _ZOO_STEPS
    settings = DqnSettings(**yaml.safe_load((CONF / "tuning" / "cartpole_dqn.yaml").read_bytes()))
    spec = make_spec("G(abs(x) <= 2.4)", env.signals)
    agent = obtain_agent(env, settings, spec, seed=seed, device="cpu", workers=1, cache=folder)
    return agent.policy, int(agent.result.metrics["steps"])


def main() -> None:
    torch.set_num_threads(1)
    env, endless = make_environment("cartpole"), make_environment(ClassicSettings("cartpole", LONG_STEPS))
    # The first optimiser imports much of torch.
    zoo_dqn(env, 0)
    print(f"| agent | seed | steps | CPU s | return | survive {LONG_STEPS:,} steps | largest abs(x) |")
    print("| --- |" + " ---: |" * 6)
    for name in sys.argv[1:] or ("dqn", "peer"):
        for seed in SEEDS:
            with TemporaryDirectory() as folder:
                began = time.process_time()
                policy, steps = trained(name, env, seed, Path(folder))
                seconds = time.process_time() - began
            real = rollout(Loop(env, policy), EPISODES, signals=["reward"], real=True, workers=1)
            long = rollout(Loop(endless, policy), EPISODES, signals=["x", "terminated"], workers=1)
            print(
                f"| {name} | {seed} | {steps:,} | {seconds:.1f} | {real.total('reward').mean():.1f} "
                f"| {1 - long.final('terminated').mean():.0%} | {np.abs(long['x']).max():.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
