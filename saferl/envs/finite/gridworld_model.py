"""The rules of the guard gridworld.

A state's digits are the agent's cell and each guard's pose: its cell and its facing.
"""

import math
from collections.abc import Iterable

import numpy as np

from saferl.core.arrays import Array, Bools, Ints
from saferl.core.errors import require
from saferl.core.jit import kernel
from saferl.envs.finite.gridmap import FACINGS, Cell, GridMap
from saferl.finite.model import Digit, Edges, FiniteModel

MAX_GUARDS = 8
STEP_REWARD, GOAL_REWARD, CAUGHT_REWARD = -0.1, 10.0, -10.0
_STEPS = ((-1, 0), (1, 0), (0, -1), (0, 1), (0, 0))
# An event is the sum of these flags and of `_ACTION` times the action.
_CAUGHT, _GOAL, _BUMPED, _ACTION = 1, 2, 4, 8
# The columns of the table of poses: the cell, the next poses (-1 where there is none), and the rectangle in view.
_CELL, _ONWARD, _BACK, _TOP, _BOTTOM, _LEFT, _RIGHT = 0, 1, 4, 5, 6, 7, 8

Pose = tuple[Cell, int]


class GridworldModel(FiniteModel):
    action_names = ("up", "down", "left", "right", "stay")
    own_components = 2

    def __init__(self, grid: GridMap, vision: int, terminate_if_caught: bool) -> None:
        self.grid, self.vision = grid, vision
        self._cells = grid.find(f".SG{FACINGS}")
        self._index = {cell: index for index, cell in enumerate(self._cells)}
        guards = [((row, col), FACINGS.index(grid.rows[row][col])) for row, col in grid.find(FACINGS)]
        # A guard that has moved has an open cell behind it.
        moved = {(cell, way) for cell in self._cells for way in range(4) if _step(cell, way ^ 1) in self._index}
        self._poses = sorted(moved.union(guards))
        size = len(self._cells) * len(self._poses) ** len(guards)
        require(
            len(guards) <= MAX_GUARDS and size < 2**63,
            f"This map has {len(guards)} guards and about 1e{math.log10(size):.0f} states, but the limits are "
            f"{MAX_GUARDS} guards and 9e18 states. Use fewer guards or a smaller map.",
        )
        self._strides = np.array([len(self._cells) * len(self._poses) ** g for g in range(len(guards))], np.int64)
        numbers = {pose: index for index, pose in enumerate(self._poses)}
        self._pose_table = np.array([self._pose_row(pose, numbers) for pose in self._poses], np.int64).reshape(-1, 9)
        self._move_table = np.array([[self._move(cell, a) for a in range(5)] for cell in self._cells], np.int64)
        self._places = np.array([(*cell, _GOAL * (grid.rows[cell[0]][cell[1]] == "G")) for cell in self._cells])
        start = sum(numbers[pose] * int(stride) for pose, stride in zip(guards, self._strides, strict=True))
        self.starts, self.start_chances = np.array([self._index[grid.find("S")[0]] + start]), np.ones(1)
        self.digits = self._digits()

        codes = np.arange(_ACTION * self.actions)
        caught, goal, bumped = ((codes & flag != 0).astype(float) for flag in (_CAUGHT, _GOAL, _BUMPED))
        self.events = {
            "action": (codes // _ACTION).astype(float),
            "reward": STEP_REWARD + GOAL_REWARD * goal + CAUGHT_REWARD * caught,
            "terminated": np.maximum(goal, caught * terminate_if_caught),
            "cost": caught,
            "caught": caught,
            "goal": goal,
            "bumped": bumped,
        }
        self.weights = np.ones(len(codes))
        self.play_on = goal > caught * terminate_if_caught

    def successors(self, states: Ints, actions: Ints) -> Edges:
        room = len(states) * 3 ** len(self._strides)
        offsets, targets, events = (np.empty(size, np.int64) for size in (len(states) + 1, room, room))
        _successors(
            states, actions, self._places, self._move_table, self._pose_table, self._strides, offsets, targets, events
        )
        return Edges(offsets, targets[: offsets[-1]], events[: offsets[-1]])

    def tables(self) -> Iterable[Array]:
        return self._places, self._move_table, self._pose_table, self._strides

    def pieces(self, state: int) -> tuple[Cell, list[Pose]]:
        """The agent's cell and the guards' poses."""
        guards = [self._poses[state // stride % len(self._poses)] for stride in self._strides.tolist()]
        return self._cells[state % len(self._cells)], guards

    def in_view(self, pose: Pose) -> list[Cell]:
        cell, facing = pose
        seen: list[Cell] = []
        while len(seen) < self.vision and (cell := _step(cell, facing)) in self._index:
            seen.append(cell)
        return seen

    def describe(self, state: int) -> str:
        """The map, with `A` for the agent and `*` for the cells in a guard's view."""
        agent, guards = self.pieces(state)
        marks = {cell: "*" for pose in guards for cell in self.in_view(pose)}
        marks |= dict.fromkeys(self.grid.find("G"), "G") | dict.fromkeys(self.grid.find("#"), "#")
        marks |= {cell: FACINGS[facing] for cell, facing in guards} | {agent: "A"}
        rows = self.grid.rows
        return "\n".join(" ".join(marks.get((r, c), ".") for c in range(len(rows[0]))) for r in range(len(rows)))

    def _move(self, cell: Cell, action: int) -> tuple[int, int]:
        """Where the action leads if no guard is in the way, and its event so far."""
        there = self._index.get(_step(cell, action))
        return (self._index[cell], _ACTION * action + _BUMPED) if there is None else (there, _ACTION * action)

    def _pose_row(self, pose: Pose, numbers: dict[Pose, int]) -> list[int]:
        cell, facing = pose
        ways = [*(way for way in range(4) if way != facing ^ 1), facing ^ 1]
        rows, cols = zip(*self.in_view(pose) or [(-1, -1)], strict=True)
        following = [numbers.get((_step(cell, way), way), -1) for way in ways]
        return [self._index[cell], *following, min(rows), max(rows), min(cols), max(cols)]

    def _digits(self) -> list[Digit]:
        rows, cols = np.array(self._cells, float).T
        digits = [Digit(1, {"row": rows, "col": cols, "obs[0]": rows, "obs[1]": cols})]
        columns = np.array([(*cell, facing) for cell, facing in self._poses], float).T
        for guard, stride in enumerate(self._strides.tolist()):
            names = [f"guard{guard}_{part}" for part in ("row", "col", "facing")]
            names += [f"obs[{2 + 3 * guard + part}]" for part in range(3)]
            digits.append(Digit(stride, dict(zip(names, [*columns, *columns], strict=True))))
        return digits


def _step(cell: Cell, way: int) -> Cell:
    return cell[0] + _STEPS[way][0], cell[1] + _STEPS[way][1]


@kernel
def _successors(
    states: Ints, actions: Ints, places: Ints, moves: Ints, poses: Ints, strides: Ints,
    offsets: Ints, targets: Ints, events: Ints,
) -> None:  # fmt: skip
    guards, cells = len(strides), len(places)
    now, options = np.empty(guards, np.int64), np.empty(3, np.int64)
    # Marks by cell. Each holds the number of the pair that set it, and so needs no clearing.
    held, wanted, entered = np.full(cells, -1), np.full(cells, -1), np.full(cells, -1)
    # Pairs come in runs whose guards stand alike: `shared` is that part of the state, and `run` the first pair.
    first = offsets[0] = run = 0
    shared = -cells
    for pair in range(len(states)):
        if not shared <= states[pair] < shared + cells:
            rest = np.uint64(states[pair]) // np.uint64(cells)
            run, shared = pair, int(np.int64(rest)) * cells
            for guard in range(guards):
                now[guard] = rest % np.uint64(len(poses))
                rest //= np.uint64(len(poses))
                held[poses[now[guard], _CELL]] = run
        own = states[pair] - shared
        cell = moves[own, actions[pair], 0]
        cell = own if held[cell] == run else cell
        row, col = places[cell, 0], places[cell, 1]
        event = moves[own, actions[pair], 1] + places[cell, 2]
        if entered[cell] >= run:
            # The guards answer the agent's new cell, however it got there.
            for edge in range(offsets[entered[cell]], offsets[entered[cell] + 1]):
                targets[first], events[first] = targets[edge], event | (events[edge] & _CAUGHT)
                first += 1
            offsets[pair + 1] = first
            continue
        entered[cell] = pair

        # The joint moves grow guard by guard, each time into one copy for each of that guard's options.
        targets[first], events[first] = cell, event
        count, may_collide = 1, False
        for guard in range(guards):
            choices = 0
            for column in range(_ONWARD, _BACK + 1):
                pose = poses[now[guard], column]
                if pose < 0 or (column == _BACK and choices):
                    continue
                there = poses[pose, _CELL]
                if there != cell and held[there] != run:
                    may_collide |= wanted[there] == pair
                    wanted[there], options[choices] = pair, pose
                    choices += 1
            if choices == 0:
                options[0], choices = now[guard], 1
            for choice in range(choices - 1, -1, -1):
                shift, caught = options[choice] * strides[guard], _sees(poses, options[choice], row, col)
                for joint in range(first, first + count):
                    targets[joint + choice * count] = targets[joint] + shift
                    events[joint + choice * count] = events[joint] | caught
            count *= choices
        if may_collide:
            count = _drop_collisions(targets, events, first, count, poses, strides)
        if count == 0:
            targets[first], events[first], count = shared + cell, event, 1
            for guard in range(guards):
                events[first] |= _sees(poses, now[guard], row, col)
        first += count
        offsets[pair + 1] = first


@kernel
def _sees(poses: Ints, pose: int, row: int, col: int) -> Bools:
    rows: Bools = (poses[pose, _TOP] <= row) & (row <= poses[pose, _BOTTOM])
    cols: Bools = (poses[pose, _LEFT] <= col) & (col <= poses[pose, _RIGHT])
    return rows & cols


@kernel
def _drop_collisions(targets: Ints, events: Ints, first: int, count: int, poses: Ints, strides: Ints) -> int:
    """Keep the joint moves in which no two guards share a cell, and return how many they are."""
    kept = first
    for joint in range(first, first + count):
        apart = True
        for guard in range(1, len(strides)):
            cell = poses[targets[joint] // strides[guard] % len(poses), _CELL]
            for other in range(guard):
                apart &= cell != poses[targets[joint] // strides[other] % len(poses), _CELL]
        if apart:
            targets[kept], events[kept] = targets[joint], events[joint]
            kept += 1
    return kept - first
