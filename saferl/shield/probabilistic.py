"""A shield that bounds the risk of each action, and the exact risk that remains under it."""

import numpy as np

from saferl.core.arrays import Array
from saferl.finite.extremes import extreme_risks
from saferl.finite.game import solve
from saferl.finite.mdp import SINKS, Mdp, unfold_product, with_action_noise
from saferl.finite.product import Product
from saferl.shield.finite_shield import Solved
from saferl.shield.settings import ProbabilisticSettings

# Equal risks that were summed in another order must not fall on different sides of the threshold.
_TIE = 1 + 1e-12


def solve_risks(product: Product, settings: ProbabilisticSettings, noise: float, steps: int, workers: int) -> Solved:
    """`noise` is the chance that an action is replaced after the shield. The remaining risk is for `steps` steps."""
    mdp = unfold_product(product)
    ranks = _ranks(mdp, settings, noise, workers)
    worst, best, unshielded = map(mdp.from_start, extreme_risks(mdp, ranks > 0, noise, steps, workers))
    metrics = {
        "winning_states": solve(product, product.starts, workers).winning_count,
        "reachable_states": len(mdp.nodes) - SINKS,
        "remaining_risk": worst,
        "best_case_risk": best,
        "unshielded_risk": unshielded,
        "risk_steps": steps,
    }
    order = mdp.nodes.argsort()
    return Solved({"nodes": mdp.nodes[order], "ranks": ranks[order]}, metrics)


def describe_risks(solved: Solved) -> str:
    metrics = solved.metrics
    return (
        f"Under the shield, the worst agent violates the formula within {metrics['risk_steps']:,} steps with "
        f"probability {metrics['remaining_risk']:.6g}, and the best with {metrics['best_case_risk']:.6g}. "
        f"Without it the worst has {metrics['unshielded_risk']:.6g}. verifier=exact gives the figure for one agent."
    )


def _ranks(mdp: Mdp, settings: ProbabilisticSettings, noise: float, workers: int) -> Array:
    """Shape (states, actions): 2 for the safest, 1 for the others that are allowed, and 0 for the rest."""
    every_action = np.ones((len(mdp.nodes), mdp.actions), bool)
    later = extreme_risks(mdp, every_action, noise, settings.horizon - 1, workers).best
    risks = with_action_noise(mdp.action_risks(later), noise)
    least = risks.min(axis=1, keepdims=True)
    limit = least * (1 + settings.threshold) if settings.relative else np.maximum(least, settings.threshold)
    return np.asarray((risks <= limit * _TIE).astype(np.uint8) + (risks <= least * _TIE))
