"""The other agents that `monitor.compare` and `verifier.compare` name."""

from contextlib import suppress
from typing import TYPE_CHECKING

from saferl.agents.settings import HeuristicSettings, RandomSettings
from saferl.core.errors import SafeRLError
from saferl.runner.context import Context

if TYPE_CHECKING:
    from saferl.core.policy import Policy


def rivals_named(context: Context, names: tuple[str, ...]) -> dict[str, "Policy"]:
    return {name: context.rivals[name] for name in names if name in context.rivals}


def load_rivals(context: Context, names: tuple[str, ...]) -> None:
    from saferl.agents.factory import make_agent

    for name in names:
        if name == "random":
            context.rivals[name] = make_agent(context.env, RandomSettings())
        elif name != "heuristic":
            context.rivals[name] = make_agent(context.env, name)
        elif context.experiment.choices["agent"].kind != name:
            # The default comparison, so an environment without a heuristic is no fault.
            with suppress(SafeRLError):
                context.rivals[name] = make_agent(context.env, HeuristicSettings())
