"""What `agent=` does."""

from saferl.agents.settings import AgentSettings
from saferl.core.result import Result
from saferl.runner.context import Context


def prepare_training(context: Context, settings: AgentSettings) -> None:
    from saferl.runner.agent.obtain import check_agent

    context.require_acting_agent("Training")
    check_agent(context.env, settings)


def prepare_given_agent(context: Context, settings: AgentSettings) -> None:
    """Loads it now, so that later options can check that they work with it."""
    run_agent(context, settings)


def run_agent(context: Context, settings: AgentSettings) -> Result:
    context.agent = context.agent or context.obtain_agent(settings, context.training_shield)
    return context.agent.result
