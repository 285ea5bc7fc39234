"""Steps a second of a 64x64 CartPole agent, by saferl and by Gymnasium with torch: `python -m benchmarks.rollout`.

The agent is a freshly trained DQN. saferl records whole traces; the peers only step, and keep nothing. Times are wall
times, the best of a few runs, without start-up on either side.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
import torch

from saferl.agents.settings import DqnSettings
from saferl.core.network import Network
from saferl.envs.factory import make_environment
from saferl.rollout.engine import stream
from saferl.rollout.loop import Loop
from saferl.rollout.workers import worker_count
from saferl.runner.agent_stage import obtain_agent
from saferl.spec.spec import make_spec

EPISODES = 16_000
_REPEATS = 3


def saferl_steps(loop: Loop, episodes: int, signals: list[str] | None, workers: int, real: bool = False) -> int:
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


def best_rates(run: Callable[[], int]) -> tuple[float, float]:
    """Steps a second of wall time, and of CPU time."""
    rates = []
    for _ in range(_REPEATS):
        wall, cpu = time.perf_counter(), time.process_time()
        steps = run()
        rates.append((steps / (time.perf_counter() - wall), steps / (time.process_time() - cpu)))
    return max(wall for wall, _ in rates), max(cpu for _, cpu in rates)


def main() -> None:
    env, cores = make_environment("cartpole"), worker_count(None)
    spec = make_spec("G(abs(x) <= 2.4)", env.signals)
    with TemporaryDirectory() as cache:
        agent = obtain_agent(env, DqnSettings(), spec, seed=0, device="cpu", workers=1, cache=Path(cache))
    ours = partial(saferl_steps, Loop(env, agent.policy))
    theirs = partial(gymnasium_steps, agent.policy.network)
    native = partial(gym.make_vec, "CartPole-v1", vectorization_mode="vector_entry_point")
    synchronous = gym.make_vec("CartPole-v1", 64, vectorization_mode="sync")
    runs = {
        "saferl, `x` and `theta` recorded, 1 core": partial(ours, EPISODES, ["x", "theta"], 1),
        f"saferl, `x` and `theta` recorded, {cores} cores": partial(ours, EPISODES, ["x", "theta"], cores),
        "saferl, every signal recorded, 1 core": partial(ours, EPISODES // 2, None, 1),
        f"saferl, every signal recorded, {cores} cores": partial(ours, EPISODES // 2, None, cores),
        "Gymnasium's NumPy CartPole, 4,096 copies, 1 core": partial(theirs, native(4096), 500, 1),
        f"Gymnasium's NumPy CartPole, 4,096 copies, {cores} cores": partial(theirs, native(4096), 500, cores),
        "saferl in the real environment, 1 core": partial(ours, 184, ["x", "theta"], 1, True),
        "Gymnasium's SyncVectorEnv, 64 copies, 1 core": partial(theirs, synchronous, 1000, 1),
    }
    print("| rollout | steps a second | steps a CPU second |\n| --- | ---: | ---: |")
    for label, run in runs.items():
        wall, cpu = best_rates(run)
        print(f"| {label} | {wall:,.0f} | {cpu:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
