"""Building and solving the gridworld's safety game. Wall times, with compiled code cached and without start-up.

Storm gets the game as a PRISM program, and as the finished list of edges that saferl exports, and is credited with
the faster. Its symbolic engine is far slower on this model. All must find the same number of winning states.
"""

import resource
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import stormpy

from benchmarks.prism import LOSING, prism_model
from benchmarks.table import Row, show
from saferl.envs.factory import make_environment
from saferl.envs.finite.gridmap import load_map
from saferl.envs.settings import GridworldSettings
from saferl.shield.settings import GameSettings
from saferl.shield.synthesis import Synthesis, make_shield
from saferl.spec.spec import make_spec

THREE_GUARDS = Path(__file__).with_name("three_guards.txt")


def synthesise(name: str, workers: int | None, export: bool = False) -> Synthesis:
    env = make_environment(GridworldSettings(name))
    return make_shield(env, make_spec("G(!caught)", env.signals), GameSettings(export=export), workers=workers)


def saferl_winning(name: str, workers: int | None) -> int:
    return int(synthesise(name, workers).result.metrics["winning_states"])


def storm_sparse(path: Path) -> tuple[int, int]:
    """The numbers of reachable and of winning states."""
    program = stormpy.parse_prism_program(str(path))
    model = stormpy.build_model(program)
    losing = stormpy.model_checking(model, stormpy.parse_properties(LOSING, program)[0]).get_truth_values_vector()
    turns = model.labeling.get_states("turn")
    return turns.get_number_of_set_bits(), (turns & ~losing).get_number_of_set_bits()


def storm_explicit(path: Path) -> int:
    model = stormpy.build_model_from_drn(str(path))
    losing = stormpy.model_checking(model, stormpy.parse_properties('P>0 [F "violated"]')[0]).get_truth_values_vector()
    # One state of the export stands for a formula that has come true.
    return (~losing).get_number_of_set_bits() - 1


def timed(run: Callable[[], int]) -> tuple[int, float]:
    began = time.perf_counter()
    return run(), time.perf_counter() - began


def rows() -> Iterator[Row]:
    saferl_winning("seven_b", 1)
    # First, so that the process's peak memory is its own.
    count, seconds = timed(partial(saferl_winning, str(THREE_GUARDS), None))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    yield Row(f"`three_guards`, {count:,} winning states", f"{seconds:.1f} s, {peak:.2f} GB")
    count, own = timed(partial(saferl_winning, "seven_a", 1))
    with TemporaryDirectory() as scratch:
        program, edges = Path(scratch, "grid.prism"), Path(scratch, "grid.drn")
        program.write_text(prism_model(load_map(GridworldSettings("seven_a"))))
        synthesise("seven_a", None, export=True).result.files["model.drn"](edges)
        peers = [timed(partial(storm_explicit, edges)), timed(lambda: storm_sparse(program)[1])]
    if any(found != count for found, _ in peers):
        raise SystemExit("The solvers disagree.")
    best = min(seconds for _, seconds in peers)
    yield Row(f"`seven_a`, {count:,} winning states, one core", f"{own:.2f} s", f"Storm {best:.2f} s", best / own)


if __name__ == "__main__":
    show(rows())
