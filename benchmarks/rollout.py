"""Episodes of a freshly trained 64x64 CartPole DQN. Wall times, the best of three runs, without start-up.

saferl records `x` and `theta` and seeds each episode on its own. Gymnasium, with the network in torch, only steps
and keeps nothing: 4,096 copies of its NumPy CartPole, or 64 real environments in a `SyncVectorEnv`.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
import torch

from benchmarks.table import Row, show
from saferl.agents.settings import DqnSettings
from saferl.core.network import Network
from saferl.envs.factory import make_environment
from saferl.rollout.engine import stream
from saferl.rollout.loop import Loop
from saferl.rollout.workers import worker_count
from saferl.runner.agent.obtain import obtain_agent
from saferl.spec.spec import make_spec

_REPEATS = 3


def saferl_steps(loop: Loop, episodes: int, workers: int, real: bool) -> int:
    signals = ["x", "theta"]
    counts = stream(loop, lambda traces: traces.steps.sum(), stop=episodes, signals=signals, workers=workers, real=real)
    return int(sum(counts))


def gymnasium_steps(network: Network, envs: gym.vector.VectorEnv, steps: int, threads: int) -> int:
    torch.set_num_threads(threads)
    layers = [(torch.from_numpy(layer.weight), torch.from_numpy(layer.bias)) for layer in network.layers]
    scaling = network.normalization
    mean, deviation = (torch.tensor(part, dtype=torch.float32) for part in (scaling.mean, scaling.deviation))
    observations, _ = envs.reset(seed=0)
    with torch.inference_mode():
        for _ in range(steps):
            values = ((torch.from_numpy(observations) - mean) / deviation).clamp_(-scaling.limit, scaling.limit)
            for weight, bias in layers[:-1]:
                values = torch.nn.functional.linear(values, weight, bias).relu_()
            observations, *_ = envs.step(np.argmax(torch.nn.functional.linear(values, *layers[-1]).numpy(), axis=1))
    return steps * envs.num_envs


def best_rate(run: Callable[[], int]) -> float:
    rates = []
    for _ in range(_REPEATS):
        began = time.perf_counter()
        rates.append(run() / (time.perf_counter() - began))
    return max(rates)


def rows() -> Iterator[Row]:
    env, cores = make_environment("cartpole"), worker_count(None)
    spec = make_spec("G(abs(x) <= 2.4)", env.signals)
    with TemporaryDirectory() as cache:
        agent = obtain_agent(env, DqnSettings(), spec, seed=0, device="cpu", workers=1, cache=Path(cache))
    for real, mode, copies, episodes in ((False, "vector_entry_point", 4096, 24_000), (True, "sync", 64, 500)):
        for workers in sorted({1, cores}):
            ours = best_rate(partial(saferl_steps, Loop(env, agent.policy), episodes * workers, workers, real))
            envs = gym.make_vec("CartPole-v1", copies, vectorization_mode=mode)
            theirs = best_rate(partial(gymnasium_steps, agent.policy.network, envs, 1000, workers))
            job = f"{'real environment' if real else 'model'}, {workers} core{'s' * (workers > 1)}"
            yield Row(job, f"{ours / 1e6:.3g}M steps/s", f"Gymnasium {theirs / 1e6:.3g}M", ours / theirs)


if __name__ == "__main__":
    show(rows())
