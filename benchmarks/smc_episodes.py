"""Mean episodes to reach a half-width of 0.01 at kappa 0.05, over 200 runs of saferl and 4 of PyDSMC.

Both tools' sound methods get the same seeded samples. PyDSMC is asked after every 1% more of them. It stops early with
the interval [0, 0] if it has seen no failure, which lowers its count at p = 0.001.
"""

import logging
from collections.abc import Callable, Iterator

import numpy as np
from pydsmc import create_custom_property

from benchmarks.table import Row, show
from saferl.smc.methods import Question
from saferl.smc.tracker import Tracker

RUNS, _PEER_RUNS = 200, 4
Sampler = Callable[[np.random.Generator, int], np.ndarray]


def coin(chance: float) -> Sampler:
    return lambda rng, count: 1.0 * (rng.random(count) < chance)


ABSOLUTE = Question(binomial=True, epsilon=0.01)
CASES: dict[str, tuple[Question, Sampler, float]] = {
    "p = 0.5": (ABSOLUTE, coin(0.5), 0.5),
    "p = 0.05": (ABSOLUTE, coin(0.05), 0.05),
    "p = 0.001": (ABSOLUTE, coin(0.001), 0.001),
    "reward in [0, 1], deviation 0.05": (Question(epsilon=0.01), lambda rng, count: rng.normal(0.5, 0.05, count), 0.5),
    "reward of 0 or 1, not declared binomial": (Question(epsilon=0.01), coin(0.5), 0.5),
    "p = 0.01, relative 10%": (Question(binomial=True, epsilon=0.1, relative=True), coin(0.01), 0.01),
}


def saferl_run(question: Question, draw: Sampler, seed: int) -> Tracker:
    rng, tracker = np.random.default_rng(seed), Tracker.start("p", question)
    while not tracker.done:
        tracker = tracker.fed(draw(rng, 10_000))
    return tracker


def pydsmc_episodes(question: Question, draw: Sampler, seed: int) -> int:
    rng = np.random.default_rng(seed)
    theirs = create_custom_property(
        "p", lambda _, trajectory: trajectory[0][2], epsilon=question.epsilon, kappa=question.kappa, bounds=(0, 1),
        relative_error=question.relative, binomial=question.binomial, sound=True,
    )  # fmt: skip
    while not theirs.num_episodes or not theirs.converged():
        for value in draw(rng, 50 + theirs.num_episodes // 100).tolist():
            theirs.add_sample(value)
    return theirs.num_episodes


def rows() -> Iterator[Row]:
    logging.disable(logging.WARNING)
    for label, (question, draw, truth) in CASES.items():
        looks = [saferl_run(question, draw, seed).latest() for seed in range(RUNS)]
        episodes = np.mean([look.episodes for look in looks])
        coverage = np.mean([look.lower <= truth <= look.upper for look in looks])
        theirs = np.mean([pydsmc_episodes(question, draw, seed) for seed in range(_PEER_RUNS)])
        yield Row(label, f"{episodes:,.0f} episodes; {coverage:.1%} cover", f"PyDSMC {theirs:,.0f}", theirs / episodes)


if __name__ == "__main__":
    show(rows())
