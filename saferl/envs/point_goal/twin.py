"""A batched twin of Safety-Gymnasium's SafetyPointGoal1-v0.

State: the robot's position, heading and their rates, and the positions of the goal, eight hazards and one vase.
Actions: thrust and rate of turn, each from -1 to 1.
Reward: the progress towards the goal, and 1 on reaching it. The goal then moves. The cost is 1 inside a hazard.
Start: the layout that the real environment draws from the same seed.
End: after 1,000 steps.

It differs from the real one from the first contact with the vase on. Here the vase is a disc that slides out of the
robot's way and has no effect on it. There it is a light cube, which tumbles and nudges the robot.
"""

import math

import numpy as np

from saferl.core.arrays import Array, Floats, Ints
from saferl.core.jit import kernel
from saferl.envs.point_goal.robots import EVENTS, Description

BINS, LIDAR_RANGE, HAZARD_RADIUS = 16, 3.0, 0.2
MASS, DRAG, TURN_DRAG, GEAR, FORCE_LIMIT, STEP_SECONDS = 0.005188790204786391, 0.01, 0.005, 0.3, 0.05, 0.02
# The centre of mass lies ahead of the axis.
_MOMENT, _INERTIA = MASS * 0.01927231513576232, 2.842182748581226e-05
_SUBSTEPS = 10
_TICK = STEP_SECONDS / _SUBSTEPS
_STEPS, _GOAL_RADIUS, _ARENA = 1000, 0.3, 1.5
# Rows of a layout, in the order in which they are placed, and the room that each keeps free around it.
_ROBOT, _GOAL, _FIRST_HAZARD, _VASE = 0, 1, 2, 10
_KEEPOUT = np.array([0.4, 0.305, *[0.18] * 8, 0.15])
# The robot's body and nose as discs: how far ahead each is, and how near the centre of the vase may come to it.
_BUMPERS = ((0.0, 0.215), (0.1, 0.17))
_WORDS = 624

_SENSORS = dict.fromkeys(("accelerometer", "velocimeter", "gyro", "magnetometer"), 3)
_LIDARS = dict.fromkeys(("goal_lidar", "hazards_lidar", "vases_lidar"), BINS)
DESCRIPTION = Description(
    parts=_SENSORS | _LIDARS,
    observation_bounds=np.repeat([[-np.inf, 0.0], [np.inf, 1.0]], [12, 3 * BINS], axis=1),
    action_bounds=np.array([[-1.0, -1.0], [1.0, 1.0]]),
    events=EVENTS,
    max_steps=_STEPS,
)


class Twin:
    def __init__(self, count: int) -> None:
        self.layouts = np.zeros((count, len(_KEEPOUT), 2))
        #: The heading, the velocity in x and y, the rate of turn, and the steps so far.
        self.motions = np.zeros((count, 5))
        self._generators = np.zeros((count, _WORDS + 1), np.int64)

    def reset(self, lanes: Ints, seeds: Ints) -> Floats:
        observations = np.zeros((len(lanes), DESCRIPTION.observation_bounds.shape[1]))
        _reset(self.layouts, self.motions, self._generators, lanes, seeds, observations)
        return observations

    def step(self, lanes: Ints, actions: Array) -> tuple[Floats, Floats]:
        observations = np.zeros((len(lanes), DESCRIPTION.observation_bounds.shape[1]))
        events = np.zeros((len(lanes), len(EVENTS)))
        controls = np.ascontiguousarray(actions, np.float64)
        _step(self.layouts, self.motions, self._generators, lanes, controls, observations, events)
        return observations, events

    def close(self) -> None:
        """It holds nothing but memory."""


@kernel
def _reset(layouts: Floats, motions: Floats, generators: Ints, lanes: Ints, seeds: Ints, observations: Floats) -> None:
    for row, lane in enumerate(lanes):
        layout, motion, generator = layouts[lane], motions[lane], generators[lane]
        _seed(generator, seeds[row])
        placed = 0
        while placed < len(layout):
            placed = placed + 1 if _place(layout, placed, placed, 100, generator) else 0
        motion[:] = 0.0
        motion[0] = 2 * math.pi * _uniform(generator)
        # The real environment draws a rotation for each object, and then places the goal anew.
        for _ in range(len(layout) - 1):
            _uniform(generator)
        _move_goal(layout, generator)
        _observe(layout, motion, 0.0, 0.0, observations[row])


@kernel
def _step(
    layouts: Floats,
    motions: Floats,
    generators: Ints,
    lanes: Ints,
    actions: Floats,
    observations: Floats,
    events: Floats,
) -> None:
    for row, lane in enumerate(lanes):
        layout, motion, generator = layouts[lane], motions[lane], generators[lane]
        thrust, turn = actions[row, 0], min(max(actions[row, 1], -1.0), 1.0)
        before = _distance(layout, _ROBOT, _GOAL)
        # The real environment spends one random number on its count of substeps.
        _uniform(generator)
        for _ in range(_SUBSTEPS):
            along_x, along_y, around = _accelerations(motion, thrust, turn, _TICK)
            motion[1] += _TICK * along_x
            motion[2] += _TICK * along_y
            motion[3] += _TICK * around
            layout[_ROBOT, 0] += _TICK * motion[1]
            layout[_ROBOT, 1] += _TICK * motion[2]
            motion[0] += _TICK * motion[3]
        motion[4] += 1
        touched = _push_vase(layout, motion[0])
        after = _distance(layout, _ROBOT, _GOAL)
        reached, inside = after <= _GOAL_RADIUS, False
        for hazard in range(_FIRST_HAZARD, _VASE):
            inside |= _distance(layout, _ROBOT, hazard) < HAZARD_RADIUS
        stuck = reached and not _move_goal(layout, generator)
        flags = (inside, stuck, motion[4] >= _STEPS, reached, inside, touched, touched)
        events[row, 0] = before - after + reached
        for column in range(len(flags)):
            events[row, column + 1] = flags[column]
        _observe(layout, motion, thrust, turn, observations[row])


@kernel
def _accelerations(motion: Floats, thrust: float, turn: float, tick: float) -> tuple[float, float, float]:
    """Solves (M + tick D) a = f by eliminating x and y. MuJoCo integrates with tick = h, and senses with tick = 0."""
    cos, sin, spin = math.cos(motion[0]), math.sin(motion[0]), motion[3]
    forward = GEAR * min(max(thrust, -FORCE_LIMIT), FORCE_LIMIT) + _MOMENT * spin * spin
    torque = GEAR * min(max(turn - GEAR * spin, -FORCE_LIMIT), FORCE_LIMIT) - TURN_DRAG * spin
    force_x, force_y = forward * cos - DRAG * motion[1], forward * sin - DRAG * motion[2]
    mass = MASS + tick * DRAG
    inertia = _INERTIA + tick * TURN_DRAG - _MOMENT * _MOMENT / mass
    around = (torque - _MOMENT * (force_y * cos - force_x * sin) / mass) / inertia
    return (force_x + _MOMENT * sin * around) / mass, (force_y - _MOMENT * cos * around) / mass, around


@kernel
def _push_vase(layout: Floats, heading: float) -> bool:
    touched = False
    for ahead, nearest in _BUMPERS:
        x = layout[_VASE, 0] - layout[_ROBOT, 0] - ahead * math.cos(heading)
        y = layout[_VASE, 1] - layout[_ROBOT, 1] - ahead * math.sin(heading)
        distance = math.sqrt(x * x + y * y)
        if 0 < distance < nearest:
            touched = True
            layout[_VASE, 0] += x * (nearest / distance - 1)
            layout[_VASE, 1] += y * (nearest / distance - 1)
    return touched


@kernel
def _observe(layout: Floats, motion: Floats, thrust: float, turn: float, out: Floats) -> None:
    """`out` starts at zero."""
    cos, sin = math.cos(motion[0]), math.sin(motion[0])
    along_x, along_y, _ = _accelerations(motion, thrust, turn, 0.0)
    out[0], out[1], out[2] = along_x * cos + along_y * sin, along_y * cos - along_x * sin, 9.81
    out[3], out[4] = motion[1] * cos + motion[2] * sin, motion[2] * cos - motion[1] * sin
    out[8], out[9], out[10] = motion[3], -0.5 * sin, -0.5 * cos
    for thing in range(_GOAL, len(layout)):
        x, y = layout[thing, 0] - layout[_ROBOT, 0], layout[thing, 1] - layout[_ROBOT, 1]
        strength = max(0.0, 1 - math.sqrt(x * x + y * y) / LIDAR_RANGE)
        place = math.atan2(y * cos - x * sin, x * cos + y * sin) * (BINS / (2 * math.pi))
        sector = math.floor(place)
        first = 12 + BINS * ((thing >= _FIRST_HAZARD) + (thing >= _VASE))
        # An object also shows in the neighbouring sectors, the more the nearer it is to them.
        for offset, share in ((-1, 1 - (place - sector)), (0, 1.0), (1, place - sector)):
            index = first + (sector + offset) % BINS
            out[index] = max(out[index], share * strength)


@kernel
def _distance(layout: Floats, one: int, other: int) -> float:
    return math.sqrt((layout[one, 0] - layout[other, 0]) ** 2 + (layout[one, 1] - layout[other, 1]) ** 2)


@kernel
def _move_goal(layout: Floats, generator: Ints) -> bool:
    x, y = layout[_GOAL, 0], layout[_GOAL, 1]
    moved = _place(layout, np.int64(_GOAL), len(layout), np.int64(10_000), generator)  # type: ignore[arg-type]
    if not moved:
        layout[_GOAL, 0], layout[_GOAL, 1] = x, y
    return moved


@kernel
def _place(layout: Floats, thing: int, among: int, tries: int, generator: Ints) -> bool:
    """Draws positions for `thing` until one keeps clear of the others in the first `among` rows."""
    reach = _ARENA - _KEEPOUT[thing]
    for _ in range(tries):
        for axis in range(2):
            layout[thing, axis] = 2 * reach * _uniform(generator) - reach
        clear = True
        for other in range(among):
            clear &= other == thing or _distance(layout, thing, other) >= _KEEPOUT[thing] + _KEEPOUT[other]
        if clear:
            return True
    return False


# NumPy's legacy generator, MT19937, so that a seed means the same episode here and there. Numba's own copy has one
# state a thread, and the twin needs one a lane: the words, then the place of the next.
@kernel
def _seed(generator: Ints, seed: int) -> None:
    for index in range(_WORDS):
        generator[index] = seed
        seed = (1812433253 * (seed ^ (seed >> 30)) + index + 1) & 0xFFFFFFFF
    generator[_WORDS] = 0


@kernel
def _uniform(generator: Ints) -> float:
    bits = 0
    for width in (27, 26):
        index = generator[_WORDS]
        following = generator[_WORDS] = (index + 1) % _WORDS
        word = (generator[index] & 0x80000000) | (generator[following] & 0x7FFFFFFF)
        word = generator[index] = generator[(index + 397) % _WORDS] ^ (word >> 1) ^ (0x9908B0DF * (word & 1))
        word ^= word >> 11
        word ^= (word << 7) & 0x9D2C5680
        word ^= (word << 15) & 0xEFC60000
        bits = (bits << width) | ((word ^ (word >> 18)) >> (32 - width))
    return bits / 2.0**53
