"""`shield=predictive` for the point robot of Safety-Gymnasium. It knows only the velocimeter and the hazard lidar.

An action passes if, after it, one of a few manoeuvres brings the robot to rest clear of every hazard in sight.
It shares no search with `predictive`, which follows any formula from the true state on a model.
"""

import math
from pathlib import Path

import numpy as np

from saferl.core.arrays import Array, Batch, Floats
from saferl.core.digest import digest
from saferl.core.errors import require
from saferl.core.jit import kernel
from saferl.core.result import Result, Scope
from saferl.core.shield import Shield
from saferl.envs.point_goal.environment import SafetyEnvironment
from saferl.envs.point_goal.settings import TWIN_ID
from saferl.envs.point_goal.twin import (
    BINS,
    DRAG,
    FORCE_LIMIT,
    GEAR,
    HAZARD_RADIUS,
    LIDAR_RANGE,
    MASS,
    STEP_SECONDS,
    TURN_DRAG,
)
from saferl.rollout.settings import Disturbance
from saferl.shield.settings import PredictiveSettings
from saferl.spec.spec import Spec

_TOP_SPEED, _TOP_SPIN = GEAR * FORCE_LIMIT / DRAG, GEAR * FORCE_LIMIT / TURN_DRAG
#: The share of the way to its final speed that the robot covers in a step.
_RESPONSE = 1 - math.exp(-STEP_SECONDS * DRAG / MASS)
#: The steady rate of turn for an action of 1, if there were no limit.
_SPIN_GAIN = GEAR / (GEAR * GEAR + TURN_DRAG)
_AT_REST = 0.06
_SECTOR = 2 * math.pi / BINS
# Backups: a thrust and a turn for so many steps, then braking. The first is the commonest way out.
_BACKUPS = np.array(
    [(0.0, 0.0, 0), *((thrust, turn, steps) for steps in (8, 20) for thrust in (1, -1) for turn in (1, -1))]
)
# The steps for which an action is taken to last. Judging it as if it were kept up makes the shield steer early, where
# a late one could only brake. The shorter ones are the fallback, so that a way out that was seen is not lost.
_HOLDS = (18, 8, 1)
#: Added to each radius, for the error of the prediction.
_MARGIN = 0.01
# The directions in which to look for a way round, nearest first, and how far it must be free.
_LOOKS = np.outer(np.arange(1, 16) * 0.2, (1, -1)).ravel()
_FREE = 0.3


class LidarShield(Shield):
    """It has no memory: a hazard that hides behind a nearer one is forgotten."""

    name = "predictive"

    def __init__(self, env: SafetyEnvironment, settings: PredictiveSettings) -> None:
        self._velocity = env.description.columns("velocimeter").start
        self._lidar = env.description.columns("hazards_lidar")
        self._horizon, self.penalty, self.made_for = settings.horizon, settings.penalty, env.fingerprint
        self.fingerprint = digest((self._horizon, self.penalty), Path(__file__).read_bytes())

    def start(self, state: Array) -> Batch:
        return np.zeros(state.shape[1])

    def advance(self, memory: Batch, actions: Array, state: Array, signals: Floats) -> Batch:
        return memory

    def correct(self, memory: Batch, state: Array, actions: Array) -> Array:
        corrected = np.array(actions, np.float64, order="C")
        velocities, lidars = (
            np.array(rows.T, np.float64, order="C") for rows in (state[self._velocity :][:2], state[self._lidar])
        )
        _correct(velocities, lidars, corrected, self._horizon)
        return corrected.astype(actions.dtype)


def make_lidar_shield(
    env: SafetyEnvironment, spec: Spec, settings: PredictiveSettings, disturbance: Disturbance
) -> tuple[LidarShield, Result]:
    """Takes no time, so it is its own check."""
    require(env.has_twin, f"shield=predictive knows the robot and hazards of {TWIN_ID} only, and not {env.name}.")
    require(
        settings.backup == "heuristic", "On point_goal the shield has manoeuvres of its own. Leave shield.backup out."
    )
    require(
        not spec.formula.signals.isdisjoint({"cost", "in_hazard"}),
        f"On point_goal shield=predictive only keeps the robot out of hazards, and {spec.formula.text} uses neither "
        "cost nor in_hazard. Put that formula under spec.extra.",
    )
    shield = LidarShield(env, settings)
    summary = (
        "An action passes if the robot can then still stop or swerve clear of the hazards in its lidar, looking "
        f"{settings.horizon} steps ahead. This is not a proof of safety: measure what remains with the monitor or smc."
    )
    assumptions = [
        "It avoids hazards, and enforces no other part of the formula.",
        "It predicts with a simplified robot, and does not see a hazard that hides behind a nearer one.",
        "It reads the sensors before disturbance.observation is added, and does not foresee action noise.",
    ]
    horizon = f"{settings.horizon} steps ahead"
    scope = Scope("each state that is met", horizon, str(disturbance), str(shield), "a simplified twin")
    return shield, Result(summary, scope=scope, metrics={"horizon": settings.horizon}, assumptions=assumptions)


@kernel
def locate_hazards(lidar: Floats, discs: Floats) -> int:
    """Fills rows of `discs` with x, y and a radius in the robot's frame, and counts them.

    A hazard at the fraction `f` of its sector echoes with `f` times its strength in the next sector, and `1 - f` times
    in the one before. A sector shows only the strongest, so the neighbours bound `f`. The radius covers that doubt.
    """
    found = 0
    for sector in range(BINS):
        before, strength, after = lidar[sector - 1], lidar[sector], lidar[(sector + 1) % BINS]
        echo = False
        for side, source in ((-2, before), (2, after)):
            echo |= source > strength and abs(lidar[(sector + side) % BINS] + strength - source) < 1e-9
        if echo or strength <= 0 or before + after < strength - 1e-9:
            continue
        low, high = max(0.0, 1 - before / strength), min(1.0, after / strength)
        distance, angle = LIDAR_RANGE * (1 - strength), (sector + (low + high) / 2) * _SECTOR
        discs[found, 0], discs[found, 1] = distance * math.cos(angle), distance * math.sin(angle)
        discs[found, 2] = HAZARD_RADIUS + distance * abs(high - low) * _SECTOR / 2
        found += 1
    return found


@kernel
def _correct(velocities: Floats, lidars: Floats, actions: Floats, horizon: int) -> None:
    """The replacements are tried in order: steering first, since braking makes an agent wait in front of a hazard."""
    room = np.empty((BINS, 3))
    for lane in range(len(actions)):
        discs = room[: locate_hazards(lidars[lane], room)]
        discs[:, 2] += _MARGIN
        thrust, turn = actions[lane, 0], actions[lane, 1]
        back = -math.copysign(1.0, thrust)
        side = _way_round(discs, -back)
        choices = (thrust, turn), (thrust, side), (thrust, -side), (back, side), (back, -side), (back, turn)
        least = math.inf
        for hold in _HOLDS:
            for action in choices:
                for backup in _BACKUPS:
                    depth = _intrusion(velocities[lane], discs, action, hold, backup, horizon, least)
                    if depth < least:
                        least, actions[lane, 0], actions[lane, 1] = depth, action[0], action[1]


@kernel
def _way_round(discs: Floats, direction: float) -> float:
    """The turn, 1 or -1, that soonest points the thrust at free ground. `direction` is 1 forwards, and -1 backwards."""
    for angle in _LOOKS:
        x, y, free = direction * math.cos(angle), direction * math.sin(angle), True
        for disc in discs:
            ahead, aside = disc[0] * x + disc[1] * y, disc[1] * x - disc[0] * y
            if ahead > 0 and abs(aside) < disc[2]:
                free &= ahead - math.sqrt(disc[2] ** 2 - aside**2) > _FREE
        if free:
            return math.copysign(1.0, angle)
    return 1.0


@kernel
def _intrusion(
    velocity: Floats, discs: Floats, action: tuple[float, float], hold: int, backup: Floats, horizon: int, enough: float
) -> float:
    """How deep the robot is inside the discs, summed over the steps ahead. The sum stops at `enough`.

    The turn follows its command within a step, so the rate of turn is no part of this model's state.
    """
    x = y = heading = depth = 0.0
    along_x, along_y = velocity[0], velocity[1]
    for step in range(horizon):
        if depth >= enough:
            break
        cos, sin = math.cos(heading), math.sin(heading)
        thrust, turn = action if step < hold else (backup[0], backup[1])
        resting = False
        if step >= hold + backup[2]:
            forward, sideways = along_x * cos + along_y * sin, along_y * cos - along_x * sin
            thrust, turn = -math.copysign(1.0, forward), math.copysign(1.0, forward * sideways)
            resting = forward * forward + sideways * sideways < _AT_REST * _AT_REST
        speed = _TOP_SPEED * min(max(thrust / FORCE_LIMIT, -1.0), 1.0)
        gain_x, gain_y = _RESPONSE * (speed * cos - along_x), _RESPONSE * (speed * sin - along_y)
        x, y = x + STEP_SECONDS * (along_x + gain_x / 2), y + STEP_SECONDS * (along_y + gain_y / 2)
        along_x, along_y = along_x + gain_x, along_y + gain_y
        heading += STEP_SECONDS * min(max(_SPIN_GAIN * turn, -_TOP_SPIN), _TOP_SPIN)
        inside = 0.0
        for disc in range(len(discs)):
            inside += max(0.0, discs[disc, 2] ** 2 - (x - discs[disc, 0]) ** 2 - (y - discs[disc, 1]) ** 2)
        if resting:
            return depth + inside * (horizon - step)
        depth += inside
    return depth
