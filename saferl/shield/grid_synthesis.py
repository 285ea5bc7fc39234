"""`shield=game` on continuous states: tries ever finer grids until the game on one of them is won."""

import math
import time
from collections.abc import Iterator
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path

import numpy as np

from saferl.bounds import affine
from saferl.bounds.graph import enclose
from saferl.bounds.modes import SETTLED
from saferl.core.arrays import Array, Ints
from saferl.core.digest import digest
from saferl.core.errors import SafeRLError, require
from saferl.core.program import Program
from saferl.core.progress import progress
from saferl.core.result import Result, Scope
from saferl.envs.environment import Environment
from saferl.finite import game
from saferl.rollout.noise import Noise
from saferl.rollout.proof_problem import Problem
from saferl.rollout.settings import Disturbance
from saferl.rollout.workers import worker_count
from saferl.shield.archive import FILE_NAME, cached_array, solver_key
from saferl.shield.follower import Follower, safety_automaton
from saferl.shield.grid.abstraction import Abstraction, tabulate_modes
from saferl.shield.grid.angles import MAX_ANGLE
from saferl.shield.grid.grid import Grid
from saferl.shield.grid.images import bytes_a_block, enclose_moves
from saferl.shield.grid.layout import propose_layouts
from saferl.shield.grid.moves import Options
from saferl.shield.grid.plot import plot_region
from saferl.shield.grid.shield import GridShield, Origin
from saferl.shield.settings import GameSettings
from saferl.spec.spec import Spec

_USER = "shield=game"
_DEFAULTS, _UNDISTURBED = GameSettings(), Disturbance()
MAX_VARIABLES = 6
# The first grid, by the number of state variables. It has fewer cells if the formula has many states.
_FIRST_CELLS, _FIRST_NODES = {1: 1 << 10, 2: 1 << 16, 3: 1 << 20}, 2_750_000
_REFINEMENTS = (1, 4, 16)
# Long moves lose less to the grid. Short ones react sooner to pushes.
_STEPS = (6, 3, 12, 1)
# Where there are few state variables, there is time for more moves.
_MOVES, _MOVES_IN_A_PLANE = 16, 64
_IMAGE_BYTES = 48 << 20
_CELLS_A_CHUNK, _NODES_A_CHECK = 1 << 16, 1 << 11
# Measured on CartPole. A cell has more successors than a state of a gridworld, so the solver notes more links.
_BYTES_A_NODE = 64


class ShieldNotFoundError(SafeRLError):
    """No grid within the limits gave a shield. One may exist all the same."""


class GridGame:
    """Making one is cheap, and refuses what a grid cannot shield."""

    def __init__(
        self, env: Environment, spec: Spec, disturbance: Disturbance = _UNDISTURBED, settings: GameSettings = _DEFAULTS
    ) -> None:
        _refuse_unsupported(env, spec, disturbance, settings)
        self._spec, self._disturbance, self._settings = spec, disturbance, settings
        # The shield reads the true state, so what the agent sees does not matter.
        self.problem = problem = Problem(env, spec.formula, replace(disturbance, observation=0.0), None, _USER)
        self.follower = Follower(spec.formula, problem.automaton)
        self.options = Options.of(env.action_space)
        self._start = problem.noise.start_box or problem.model.start
        self.layouts = propose_layouts(problem, self._start, self.options.low[: self.options.single])
        # A formula with too many cases is refused here.
        tabulate_modes(problem, self.follower, 1)

    def synthesise(self, *, workers: int | None = None, cache: Path | None = None) -> tuple[GridShield, Result]:
        settings, tried = self._settings, []
        deadline = time.monotonic() + settings.timeout
        advice = "No finer grid is tried."
        for grid, sequences, width in self._attempts():
            nodes = grid.size * len(self.follower.open_states)
            if nodes * _BYTES_A_NODE + _IMAGE_BYTES > settings.memory_gb * 2**30:
                advice = f"The next grid has {nodes:,} states, too many for shield.memory_gb={settings.memory_gb:g}."
                break
            try:
                with progress(f"grid of {grid}, {sequences.shape[1]} steps a move"):
                    found = self.attempt(grid, sequences, width, worker_count(workers), cache, deadline)
            except TimeoutError:
                advice = f"The search stopped at shield.timeout={settings.timeout:g} seconds."
                break
            if found:
                return found
            tried.append(str(grid))
        grids = f"The game was lost on grids of {', '.join(dict.fromkeys(tried))} cells. " if tried else ""
        raise ShieldNotFoundError(
            f"No shield was found that keeps {self.problem.formula.text} from the whole start box, though one may "
            f"exist. {grids}{advice} Loosen the formula or the disturbances, widen the model's domain (to leave it "
            "counts as losing), give the model coordinates, or use shield=predictive."
        )

    def attempt(
        self,
        grid: Grid,
        sequences: Ints,
        width: int,
        workers: int = 1,
        cache: Path | None = None,
        deadline: float = math.inf,
    ) -> tuple[GridShield, Result] | None:
        """None if some start state is not winning. Raises `TimeoutError` once `time.monotonic()` passes `deadline`."""
        if (starts := self._start_nodes(grid)) is None:
            return None
        arena = self._arena(grid, sequences, width)
        key = solver_key(self._digest(arena, starts))
        winning, cached = cached_array(cache, key, partial(game.winning_region, arena, starts, workers, deadline))
        if not len(winning):
            return None
        shield = self._shield(arena, winning, self._digest(arena, starts, winning))
        return shield, self._result(shield, cached)

    def restore(self, grid: Grid, sequences: Ints, width: int, winning: game.Bits, solution: str) -> GridShield | None:
        """The shield of a region that was found earlier, without solving. None if it does not win this game."""
        if (starts := self._start_nodes(grid)) is None:
            return None
        arena = self._arena(grid, sequences, width)
        if 8 * len(winning) < arena.size:
            raise ValueError("its tables do not fit each other")
        # Another machine or version may round the arena differently. The region then has to prove itself.
        if solution != (found := self._digest(arena, starts, winning)) and not _is_winning(arena, starts, winning):
            return None
        return self._shield(arena, winning, found)

    @property
    def rules(self) -> str:
        """A digest of what the game is about. It leaves out the time limit, which the game ignores."""
        model = self.problem.env.require_model(_USER)
        step = Program(model.step_inputs, [value for name, value in model.after_step.items() if name != "truncated"])
        programs = [(one.inputs, one.instructions, one.outputs) for one in (step, self.follower.program)]
        ranges = (model.start.low, model.start.high, self.options.low, self.options.high)
        return digest((programs, [ends.tolist() for ends in ranges]))

    def _arena(self, grid: Grid, sequences: Ints, width: int) -> Abstraction:
        images = enclose_moves(self.problem, grid, self.options, sequences, width)
        modes = tabulate_modes(self.problem, self.follower, sequences.shape[1])
        return Abstraction(grid, sequences, images, modes, len(self.follower.open_states))

    def _shield(self, arena: Abstraction, winning: game.Bits, solution: str) -> GridShield:
        env, spec, model = self.problem.env, self._spec, type(self.problem.model.source).__name__
        params = {name: float(value) for name, value in spec.params.items()}
        origin = Origin(env.name, model, spec.formula.text, params, self._disturbance, self.rules, solution)
        return GridShield(env, self._settings, self.follower, arena, winning, origin)

    def _attempts(self) -> Iterator[tuple[Grid, Ints, int]]:
        size = len(self.problem.state_names)
        first = min(_FIRST_CELLS.get(size, _FIRST_NODES), _FIRST_NODES / len(self.follower.open_states))
        for factor in _REFINEMENTS:
            for steps in _STEPS:
                sequences = self.options.sequences(steps, _MOVES_IN_A_PLANE if size <= 2 else _MOVES)
                cells, width = first * factor, 1
                while cells / width**size * bytes_a_block(self.problem, sequences) > _IMAGE_BYTES:
                    width *= 2
                yield from ((layout.grid(cells, width), sequences, width) for layout in self.layouts)

    def _start_nodes(self, grid: Grid) -> Ints | None:
        """None if a start may lie off the grid, or violate the formula at position 0."""
        if (covering := grid.covering(self._start)) is None:
            return None
        nodes = [np.zeros(0, np.int64)]
        for indices in np.array_split(covering, 1 + covering.shape[1] // _CELLS_A_CHUNK, axis=1):
            modes = self._start_modes(grid, indices)
            if (modes == game.LOST).any():
                return None
            for mode in np.unique(modes):
                cells = grid.cells(indices[:, modes == mode])
                nodes += [
                    self.follower.index_of[state] * grid.size + cells for state in self.problem.modes.states[mode]
                ]
        return np.concatenate(nodes)

    def _start_modes(self, grid: Grid, indices: Ints) -> Ints:
        """After position 0, for the part of the start box in each cell: a mode, or LOST."""
        problem, box, cells = self.problem, self._start, grid.blocks(indices, 1)
        low, high = np.maximum(cells.low, box.low[:, None]), np.minimum(cells.high, box.high[:, None])
        modes = np.full(indices.shape[1], problem.modes.initial)
        if problem.automaton.first_position == 0:
            atoms = enclose(problem.start, affine.box(low, high, grid.dimensions).rows())[grid.dimensions :]
            after, bad, _ = problem.modes.read(modes, atoms)
            modes = np.where(bad, game.LOST, after)
        return np.where((low <= high).all(axis=0), modes, SETTLED)

    def _digest(self, arena: Abstraction, *nodes: Array) -> str:
        tables = (*astuple(arena.grid), arena.sequences, *arena.images, *arena.modes, *nodes, self.options.high)
        return digest((self.follower.signals, self.follower.program.instructions), *tables)

    def _result(self, shield: GridShield, cached: bool) -> Result:
        problem, arena = self.problem, shield.arena
        winning, (moves, steps) = int(np.unpackbits(shield.winning).sum()), arena.sequences.shape
        summary = (
            "Under the shield no agent can ever violate the formula, from anywhere in the start box. The game on a "
            f"grid of {arena.grid} cells, with {moves} moves of {steps} step{'s' * (steps > 1)}, is won from "
            f"{winning:,} of its {arena.size:,} states. A grid is cautious, so some safe actions are forbidden too."
        )
        assumptions = [*problem.model_assumptions, "The shield reads the true state."]
        if not self.follower.accepts[:-2].all():
            summary += " The exception is a deadline that the time limit cuts off: see the assumptions."
            assumptions.append(
                "The game has no time limit. An episode that is truncated while a deadline of the formula is still "
                "running counts as violating it, and the shield does not prevent that."
            )
        own = problem.model.start
        if self._settings.train and not self._start.contains(np.array([own.low, own.high])).all():
            summary += " Training is not covered: it takes the environment's own starts, and some lie outside that box."
        for name in np.array(problem.state_names)[arena.grid.angles]:
            assumptions.append(f"{name} matters only up to whole turns, and stays within {MAX_ANGLE:.0e} of 0.")
        region = self._start.describe(problem.state_names)
        metrics = {"winning_states": winning, "grid_states": arena.size, "moves": moves, "steps_a_move": steps}
        return Result(
            summary,
            scope=Scope(region, "all time", str(self._disturbance), str(shield), "real, through its model"),
            metrics={**metrics, "cached": int(cached)},
            figures={"winning_region": partial(plot_region, shield, problem.model, self._start)},
            files={FILE_NAME: shield.save},
            assumptions=assumptions,
        )


def _is_winning(arena: Abstraction, starts: Ints, region: game.Bits) -> bool:
    """Whether it holds the starts, and each of its nodes has a move that stays inside."""
    inside = np.unpackbits(region, count=arena.size, bitorder="little")
    chunks = np.array_split(np.flatnonzero(inside), 1 + arena.size // _NODES_A_CHECK)
    return bool(inside[starts].all()) and all(game.safe_moves(arena, region, one).any(axis=1).all() for one in chunks)


def _refuse_unsupported(env: Environment, spec: Spec, disturbance: Disturbance, settings: GameSettings) -> None:
    size, formula, noise = len(env.require_model(_USER).state_names), spec.formula, Noise(disturbance, env)
    require(
        size <= MAX_VARIABLES,
        f"{_USER} lays a grid over at most {MAX_VARIABLES} state variables, and {env.name} has {size}. "
        "Use shield=predictive.",
    )
    require(not settings.export, "shield.export needs a finite environment: a grid has no probabilities.")
    require(
        noise.action is None,
        f"disturbance.action changes actions after the shield, so {_USER} could promise nothing. "
        "Leave it out, or use shield=predictive, which promises less.",
    )
    require(
        not safety_automaton(formula, env.step_signals, _USER).totals and not formula.signals & {"step", "truncated"},
        f"{_USER} on continuous states keeps no clock and no running sums, so the formula cannot use step, truncated "
        "or total. Use shield=predictive.",
    )
