"""The most permissive shield that surely keeps a formula, from a safety game."""

import numpy as np

from saferl.core.errors import SafeRLError
from saferl.finite.game import LOST, Solution, losing_play, solve
from saferl.finite.product import Product
from saferl.shield.finite_shield import Solved

_SHOWN_STEPS = 12


class UnrealizableError(SafeRLError):
    """No agent can be sure to keep the formula. The message shows a play in which the environment wins."""


def solve_game(product: Product, formula: str, workers: int) -> Solved:
    solution = solve(product, product.starts, workers)
    steps = solution.steps_to_lose(product.starts)
    if np.isfinite(steps).any():
        start = int(steps.argmin())
        raise UnrealizableError(
            f"No shield exists: {formula} is unrealizable here. Whatever the agent does, the environment can force a "
            f"violation within {steps[start]:.0f} steps ({solution.winning_count:,} of {solution.reachable:,} states "
            f"are winning). In this play the agent holds out for as long as it can:\n\n"
            f"{_show_play(product, solution, start)}\n\n"
            "Change the environment or spec.formula, or use shield=probabilistic to keep the risk low."
        )
    metrics: dict[str, float] = {"winning_states": solution.winning_count, "reachable_states": solution.reachable}
    return Solved({"winning": solution.winning}, metrics)


def describe_game(solved: Solved) -> str:
    return (
        f"The formula can be kept for sure from {solved.metrics['winning_states']:,} of the "
        f"{solved.metrics['reachable_states']:,} states that are reachable without violating it, the start among them. "
        "The shield allows exactly the actions that stay in those states."
    )


def _show_play(product: Product, solution: Solution, start: int) -> str:
    model, node = product.model, int(product.starts[start])
    state = int(model.starts[start])
    panels = [f"start\n{model.describe(state)}"]
    for step, (action, reply) in enumerate([] if node == LOST else losing_play(product, solution, node), 1):
        state = int(model.successors(np.array([state]), np.array([action])).targets[reply])
        panels.append(f"step {step}: {model.action_names[action]}\n{model.describe(state)}")
    if len(panels) > _SHOWN_STEPS + 1:
        panels[1:-_SHOWN_STEPS] = ["..."]
    return "\n\n".join(panels)
