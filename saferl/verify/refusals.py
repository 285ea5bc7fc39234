"""The loops that no proof can cover."""

from saferl.core.errors import require
from saferl.core.policy import Policy
from saferl.rollout.proof_problem import SIMULATE_INSTEAD


def check_policy(policy: Policy) -> None:
    require(
        not policy.deterministic or policy.network is not None or policy.program is not None,
        f"The agent '{policy.name}' is a black box, and a proof needs its weights or equations: a multilayer "
        f"perceptron with ReLU, tanh or sigmoid, or a heuristic. {SIMULATE_INSTEAD}",
    )


def refuse_shield(shielded: bool) -> None:
    require(
        not shielded,
        "smt, crown and reach cannot bound a shielded loop, and a verdict on the bare agent would not be about the "
        f"system that runs. Set shield=none. {SIMULATE_INSTEAD}",
    )
