"""Training on CartPole with seeds 0 to 4. Mean CPU times on one core, with the scoring of checkpoints.

The peer is Stable-Baselines3's DQN with the RL Zoo's CartPole settings and a 64x64 network, for the zoo's 50,000
steps. Returns are over 100 fresh episodes of the real environment.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from stable_baselines3 import DQN

from benchmarks.table import Row, show
from saferl.agents.factory import make_agent
from saferl.agents.settings import DqnSettings
from saferl.core.policy import Policy
from saferl.envs.environment import Environment
from saferl.envs.factory import make_environment
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.runner.agent.obtain import obtain_agent
from saferl.runner.config.validation import tuned
from saferl.spec.spec import make_spec

SEEDS = range(5)
EPISODES = 100
_ZOO_STEPS = 50_000


def zoo_dqn(env: Environment, seed: int) -> DQN:
    return DQN(
        "MlpPolicy", env.make(), learning_rate=2.3e-3, batch_size=64, buffer_size=100_000, learning_starts=1000,
        target_update_interval=10, train_freq=256, gradient_steps=128, exploration_fraction=0.16,
        exploration_final_eps=0.04, seed=seed, device="cpu",
    )  # fmt: skip


def trained(settings: DqnSettings | None, env: Environment, seed: int, folder: Path) -> Policy:
    """By the peer, if there are no settings."""
    if settings is None:
        zoo_dqn(env, seed).learn(_ZOO_STEPS).save(folder / "peer.zip")
        return make_agent(env, folder / "peer.zip")
    spec = make_spec("G(abs(x) <= 2.4)", env.signals)
    return obtain_agent(env, settings, spec, seed=seed, device="cpu", workers=1, cache=folder).policy


def measure(settings: DqnSettings | None, env: Environment) -> tuple[float, str]:
    seconds, returns = 0.0, []
    for seed in SEEDS:
        with TemporaryDirectory() as folder:
            began = time.process_time()
            loop = Loop(env, trained(settings, env, seed, Path(folder)))
            seconds += (time.process_time() - began) / len(SEEDS)
        returns.append(rollout(loop, EPISODES, signals=["reward"], real=True, workers=1).total("reward").mean())
    return seconds, f"{seconds:.1f} s; returns {', '.join(f'{each:.0f}' for each in returns)}"


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    env = make_environment("cartpole")
    # The first optimiser imports much of torch.
    zoo_dqn(env, 0)
    (ours, saferl), (theirs, peer) = measure(tuned(DqnSettings, "cartpole", "dqn"), env), measure(None, env)
    yield Row("default DQN, 100,000 steps", saferl, f"Stable-Baselines3 {peer}", theirs / ours)


if __name__ == "__main__":
    show(rows())
