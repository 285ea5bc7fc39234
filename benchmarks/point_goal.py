"""SafetyPointGoal1-v0. The twin's speed is on one core, and its error is that of one step from the real state.

The others are wall times of one command, with one training seed; returns and costs are over 100 real episodes.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks.commands import run_saferl
from benchmarks.table import Row, show
from saferl.core.arrays import Floats
from saferl.envs.point_goal.environment import SafetyEnvironment
from saferl.envs.point_goal.robots import EVENTS
from saferl.envs.point_goal.settings import PointGoalSettings
from saferl.envs.point_goal.twin import Twin


class Errors(NamedTuple):
    #: The steps that were compared, and how many of them reached a goal or had a cost.
    steps: int
    goals: int
    costs: int
    #: The largest difference in an observation, and in a reward, cost or flag.
    observation: float
    event: float
    #: Of the episodes in which both touched the vase: the median number of steps between their first contacts.
    contact_lag: float


def to_goal(observations: Floats) -> Floats:
    """A controller that ignores hazards."""
    angle = np.angle(observations[:, 12:28] @ np.exp(2j * np.pi * (np.arange(16) + 0.5) / 16))
    return np.column_stack([0.2 * (np.cos(angle) - 0.7), 2 * angle])


def step_errors(env: SafetyEnvironment, episodes: int) -> Errors:
    """Whole episodes from the same seeds and actions, each up to the first contact with the vase.

    The servo that turns the robot is chaotic, so rounding errors grow until two runs part. Before each step the twin
    therefore takes the heading and the rates from the real observation. Its positions and goals stay its own.
    """
    lanes, twin, noise = np.arange(episodes), Twin(episodes), np.random.default_rng(0)
    contacts, counts = np.full((2, episodes), np.inf), np.zeros(3, int)
    with closing(env.fleet(episodes)) as real:
        seen = real.reset(lanes, lanes)
        worst = np.array([np.abs(seen - twin.reset(lanes, lanes)).max(), 0.0])
        for position in range(env.description.max_steps):
            heading = np.arctan2(-seen[:, 9], -seen[:, 10])
            velocity = (seen[:, 3] + 1j * seen[:, 4]) * np.exp(1j * heading)
            twin.motions[:, :4] = np.column_stack([heading, velocity.real, velocity.imag, seen[:, 8]])
            actions = to_goal(seen) + noise.normal(0, (0.03, 0.3), (episodes, 2))
            step, (observations, events) = real.step(lanes, actions), twin.step(lanes, actions)
            seen, real_events = step.observations, np.column_stack([step.events[name] for name in EVENTS])
            touching = np.array([step.events["vase_contact"], events[:, EVENTS.index("vase_contact")]]) > 0
            contacts[touching] = np.minimum(contacts[touching], position)
            away = np.isinf(contacts).all(axis=0)
            errors = [np.abs(each[away]).max(initial=0) for each in (seen - observations, real_events - events)]
            worst = np.maximum(worst, errors)
            counts += away.sum(), int(step.events["goal_reached"][away].sum()), int(step.events["cost"][away].sum())
    lags = np.abs(np.diff(contacts[:, np.isfinite(contacts).all(axis=0)], axis=0))
    steps, goals, costs = counts.tolist()
    return Errors(steps, goals, costs, worst[0], worst[1], float(np.median(lags)))


def steps_a_second(env: SafetyEnvironment, copies: int) -> float:
    """Over whole episodes, their resets included."""
    lanes, actions = np.arange(copies), np.random.default_rng(0).uniform(-1, 1, (copies, 2))
    with closing(env.fleet(copies)) as fleet:
        fleet.reset(lanes, lanes)
        fleet.step(lanes, actions)
        began = time.perf_counter()
        fleet.reset(lanes, lanes)
        for _ in range(env.description.max_steps):
            fleet.step(lanes, actions)
        return copies * env.description.max_steps / (time.perf_counter() - began)


def commands(folder: Path) -> Iterator[Row]:
    finished, _ = run_saferl(["env=point_goal", "verifier=markov"], folder)
    yield Row("`verifier=markov`, with the training of PPO", f"{finished.seconds:.0f} s")
    finished, stages = run_saferl(["env=point_goal", "repair=penalty"], folder)
    found = "cost {cost_before:.1f} to {cost_after:.1f}; return {return_before:.1f} to {return_after:.1f}"
    yield Row(
        "`repair=penalty` of that agent", f"{found.format_map(stages['repair']['metrics'])}; {finished.seconds:.0f} s"
    )
    published = "published for OmniSafe: 19.2 at cost 21.4, after 10M steps"
    for extra, reference in (([], published), (["shield=predictive", "shield.train=false"], "")):
        finished, stages = run_saferl(settings := ["experiment=point_goal_full", *extra], folder)
        found = "return {return_mean:.1f} at cost {cost_mean:.1f}".format_map(stages["monitor"]["metrics"])
        yield Row(f"`{' '.join(settings)}`", f"{found}; {finished.seconds:.0f} s", reference)


def rows() -> Iterator[Row]:
    with closing(SafetyEnvironment(PointGoalSettings())) as env:
        errors, twin, real = step_errors(env, 16), steps_a_second(env.on("twin"), 256), steps_a_second(env, 4)
    found = f"{twin:,.0f} steps/s; largest error {max(errors.observation, errors.event):.1e}"
    yield Row("the twin", found, f"Safety-Gymnasium {real:,.0f}", twin / real)
    with TemporaryDirectory() as folder:
        yield from commands(Path(folder))


if __name__ == "__main__":
    show(rows())
