"""The choices that follow from others: fitted dynamics on `point_goal`, and a risk model where a stage needs one."""

from collections.abc import Mapping
from typing import Any

from saferl.core.errors import require
from saferl.runner.config.schema import DYNAMICS, KIND, defaults_of
from saferl.runner.options import OPTIONS

Node = Mapping[str, Any]


def with_implied(sections: Mapping[str, Node]) -> Mapping[str, Node]:
    """The sections of the groups. Afterwards the verifier's names its dynamics only if they are fitted."""
    verifier, risk = _with_dynamics(sections["verifier"], sections["env"].get(KIND)), sections["risk"]
    if risk.get(KIND, "none") == "none":
        if verifier.get(KIND) == "markov":
            risk = {**risk, KIND: "bins"}
        elif verifier.get(DYNAMICS) == "fitted" or sections["repair"].get(KIND, "none") != "none":
            risk = {**risk, KIND: "logistic"}
    return {**sections, "verifier": verifier, "risk": risk}


def _with_dynamics(node: Node, env: object) -> Node:
    option = OPTIONS["verifier"].get(str(node.get(KIND)))
    if option is None or option.fitted is None:
        return node
    dynamics = node.get(DYNAMICS) or ("fitted" if env == "point_goal" else "model")
    require(dynamics in ("model", "fitted"), f"verifier.dynamics must be model or fitted, not {dynamics!r}.")
    on_model, on_fit = defaults_of(option.settings), defaults_of(option.fitted.settings)
    # The node begins with the defaults for the model, so only a changed value shows that the user gave such a key.
    unused = on_model.keys() - on_fit.keys() if dynamics == "fitted" else on_fit.keys() - on_model.keys() - {DYNAMICS}
    for key in sorted(unused & node.keys()):
        require(
            key in on_model and node[key] == on_model[key],
            f"verifier.{key} does not go with verifier.dynamics={dynamics}. "
            f"It belongs to verifier.dynamics={'model' if dynamics == 'fitted' else 'fitted'}.",
        )
    kept = {key: value for key, value in node.items() if key not in unused and key != DYNAMICS}
    return kept | {DYNAMICS: dynamics} if dynamics == "fitted" else kept
