"""Seconds to build and solve the gridworld's safety game, by saferl and by Storm: `python -m benchmarks.games`.

Storm gets the game in two ways, and is credited with the faster: as a PRISM program, and as the finished list of edges
that saferl exports, which spares it the exploration. Its symbolic engine is far slower on this model, and is left out.
Times are wall times with compiled code cached and without start-up. All must find the same number of winning states.
"""

import resource
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import stormpy

from benchmarks.prism import LOSING, prism_model
from saferl.envs.factory import make_environment
from saferl.envs.gridmap import load_map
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


def row(name: str, solver: str, run: Callable[[], int]) -> tuple[int, float]:
    began = time.perf_counter()
    count = run()
    seconds = time.perf_counter() - began
    print(f"| {name} | {solver} | {count:,} | {seconds:.2f} |", flush=True)
    return count, seconds


def main() -> None:
    saferl_winning("seven_b", 1)
    print("| map | solver | winning states | seconds |\n| --- | --- | --- | --- |")
    # First, so that the process's peak memory is its own.
    row("three_guards", "saferl, all cores", partial(saferl_winning, str(THREE_GUARDS), None))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    row("seven_a", "saferl, all cores", partial(saferl_winning, "seven_a", None))
    count, own = row("seven_a", "saferl, one core", partial(saferl_winning, "seven_a", 1))
    with TemporaryDirectory() as scratch:
        program, edges = Path(scratch, "grid.prism"), Path(scratch, "grid.drn")
        program.write_text(prism_model(load_map(GridworldSettings("seven_a"))))
        synthesise("seven_a", None, export=True).result.files["model.drn"](edges)
        peers = [
            row("seven_a", "Storm, from the exported edges", partial(storm_explicit, edges)),
            row("seven_a", "Storm, from PRISM", lambda: storm_sparse(program)[1]),
        ]
    if any(found != count for found, _ in peers):
        raise SystemExit("The solvers disagree.")
    print(f"\nOn one core saferl is {min(seconds for _, seconds in peers) / own:.1f} times as fast as Storm's best.")
    print(f"three_guards peaks at {peak:.2f} GB.")


if __name__ == "__main__":
    main()
