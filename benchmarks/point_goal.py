"""The twin of SafetyPointGoal1-v0 beside the real task: `python -m benchmarks.point_goal [AGENT_FILE]`.

Speeds are on one core. Given an agent, such as the `agent.zip` that `experiment=point_goal_full` leaves in the cache,
it also reports return and cost on both, with and without the predictive shield.
"""

import sys
import time
from contextlib import closing
from typing import NamedTuple

import numpy as np

from saferl.agents.factory import make_agent
from saferl.core.arrays import Floats
from saferl.envs.point_goal import SafetyEnvironment
from saferl.envs.point_goal_settings import PointGoalSettings
from saferl.envs.point_goal_twin import Twin
from saferl.envs.robots import EVENTS
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.shield.lidar import LidarShield
from saferl.shield.settings import PredictiveSettings

EPISODES = 100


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


def print_scores(env: SafetyEnvironment, path: str) -> None:
    print(f"\n| {EPISODES} episodes | shield | return | cost | steps overridden |\n| --- | --- | --- | --- | --- |")
    policy = make_agent(env, path)
    for dynamics in ("real", "twin"):
        for shield in (None, LidarShield(env, PredictiveSettings())):
            loop, signals = Loop(env.on(dynamics), policy, shield=shield), ["reward", "cost", "shield.intervened"]
            traces = rollout(loop, EPISODES, stage="monitor", signals=signals, workers=1)
            reward, cost, overridden = map(traces.total, signals)
            means = " | ".join(f"{each.mean():.2f} ± {each.std(ddof=1) / EPISODES**0.5:.2f}" for each in (reward, cost))
            print(f"| {dynamics} | {shield or 'none'} | {means} | {overridden.sum() / traces.steps.sum():.1%} |")


def main() -> None:
    with closing(SafetyEnvironment(PointGoalSettings())) as env:
        errors = step_errors(env, 16)
        print("| measure | value |\n| --- | --- |")
        print(f"| real task, steps a second | {steps_a_second(env, 4):,.0f} |")
        print(f"| twin, 256 copies, steps a second | {steps_a_second(env.on('twin'), 256):,.0f} |")
        print(f"| steps compared (goals, costs) | {errors.steps:,} ({errors.goals}, {errors.costs}) |")
        print(f"| largest error of an observation | {errors.observation:.1e} |")
        print(f"| largest error of a reward, cost or flag | {errors.event:.1e} |")
        print(f"| median steps between the first vase contacts | {errors.contact_lag:g} |")
        for path in sys.argv[1:]:
            print_scores(env, path)


if __name__ == "__main__":
    main()
