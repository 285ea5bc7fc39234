"""Estimating one probability with the same 64x64 network. Wall times, the better of two runs.

PyDSMC gets the network as NumPy code, which is faster than torch at these sizes. Each tool runs in every set-up that
might be its best, and is credited with the best. Acrobot has no model, so both tools step the real environment.
"""

import logging
import time
from collections.abc import Callable, Iterator
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pydsmc

from benchmarks.table import Row, show
from saferl.agents.network_policy import NetworkPolicy
from saferl.core.network import Activation, Layer, Network
from saferl.envs.factory import make_environment
from saferl.rollout.loop import Loop
from saferl.rollout.workers import worker_count
from saferl.smc.settings import FixedSettings
from saferl.smc.smc import smc
from saferl.spec.spec import make_spec

Run = Callable[[], float]


def make_network(gains: list[float], actions: int) -> Network:
    """A full 64x64 network that takes the last action where `gains @ observation` is positive, and else the first."""
    sizes = (len(gains), 64, 64, actions)
    first, second, third = (np.zeros((outputs, inputs), np.float32) for inputs, outputs in pairwise(sizes))
    first[:32], first[32:] = gains, np.negative(gains)
    second[:32, :32] = second[32:, 32:] = third[-1, :32] = third[0, 32:] = 1 / 32
    activations = (Activation.RELU, Activation.RELU, Activation.IDENTITY)
    layers = zip((first, second, third), activations, strict=True)
    return Network(tuple(Layer(weight, np.zeros(len(weight)), activation) for weight, activation in layers))


def saferl_steps(name: str, network: Network, episodes: int) -> Iterator[tuple[str, Run]]:
    env = make_environment(name)
    loop, spec = Loop(env, NetworkPolicy("network", network, env, np.asarray)), make_spec("G(!truncated)", env.signals)
    for workers in sorted({1, worker_count(None)}):
        settings = FixedSettings(episodes=episodes * workers)
        yield f"workers={workers}", lambda s=settings, w=workers: smc(loop, spec, s, workers=w).metrics["steps"]


def pydsmc_steps(envs: list[gym.vector.VectorEnv], network: Network, episodes: int) -> Run:
    first, second, third = (layer.weight.T.copy() for layer in network.layers)
    biases = [layer.bias for layer in network.layers]
    lengths = []

    def predict(observations, *_):
        hidden = np.maximum(np.maximum(observations @ first + biases[0], 0) @ second + biases[1], 0)
        return (hidden @ third + biases[2]).argmax(axis=1), None

    def truncated(_, trajectory):
        lengths.append(len(trajectory))
        return float(trajectory[-1].truncated)

    def run() -> float:
        lengths.clear()
        evaluator = pydsmc.Evaluator(envs, log_dir=None, log_level=logging.ERROR)
        evaluator.register_property(
            pydsmc.create_custom_property(
                "truncated", truncated, epsilon=None, binomial=True, bounds=(0, 1), sound=True
            )
        )
        evaluator.eval(
            predict_fn=predict, episode_limit=episodes, num_initial_episodes=episodes, stop_on_convergence=False
        )
        return sum(lengths)

    return run


def pydsmc_set_ups(registered: str, network: Network, episodes: int, native: bool) -> Iterator[tuple[str, Run]]:
    cores = worker_count(None)
    set_ups = [("sync", 8, 1), ("sync", 32, 1), ("sync", 8, cores), ("async", cores, 1), ("async", 8 * cores, 1)]
    if native:
        set_ups = [("sync", 64, 1), *(("vector_entry_point", size, 1) for size in (256, 1024))]
        set_ups.append(("vector_entry_point", 512, cores))
    for mode, size, threads in set_ups:
        envs = [gym.make_vec(registered, size, vectorization_mode=mode) for _ in range(threads)]
        yield f"{mode}, {threads} x {size} copies", pydsmc_steps(envs, network, max(episodes, size * threads))
        for env in envs:
            env.close()


def best_rate(runs: Iterator[tuple[str, Run]]) -> tuple[float, str]:
    best = 0.0, ""
    for set_up, run in runs:
        rates = []
        # A set-up that is far behind gets no second run.
        while not rates or (len(rates) < 2 and rates[0] > 0.6 * best[0]):
            began = time.perf_counter()
            rates.append(run() / (time.perf_counter() - began))
        best = max(best, (max(rates), set_up))
    return best


def rows() -> Iterator[Row]:
    cases = (
        ("cartpole", "CartPole-v1", make_network([0.1, 0.5, 10, 2], 2), 16_000, 128),
        ("Acrobot-v1", "Acrobot-v1", make_network([0, 0, 0, 0, 0, 1], 3), 2500, 512),
    )
    for name, registered, network, our_episodes, their_episodes in cases:
        ours, our_set_up = best_rate(saferl_steps(name, network, our_episodes))
        theirs, set_up = best_rate(pydsmc_set_ups(registered, network, their_episodes, name != registered))
        saferl, peer = f"{ours / 1e3:,.0f}k steps/s ({our_set_up})", f"PyDSMC {theirs / 1e3:,.0f}k ({set_up})"
        yield Row(registered, saferl, peer, ours / theirs)


if __name__ == "__main__":
    show(rows())
