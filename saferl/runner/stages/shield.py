"""What `shield=` does."""

from typing import TYPE_CHECKING

from saferl.core.result import Result
from saferl.runner.context import Context
from saferl.shield.learned.settings import LearnedSettings
from saferl.shield.settings import PredictiveSettings, SynthesisSettings

if TYPE_CHECKING:
    from saferl.core.shield import Shield


def prepare_synthesis(context: Context, settings: SynthesisSettings) -> None:
    from saferl.shield.synthesis import check_shield

    _require_shieldable(context)
    check_shield(context.env, context.spec, context.experiment.disturbance, settings)


def run_synthesis(context: Context, settings: SynthesisSettings) -> Result:
    from saferl.shield.synthesis import make_shield

    disturbance = context.experiment.disturbance
    context.shield, result = make_shield(
        context.env, context.spec, settings, disturbance, workers=context.workers, cache=context.cache
    )
    return result


def prepare_predictive(context: Context, settings: PredictiveSettings) -> None:
    _require_shieldable(context)
    _predictive(context, settings)


def run_predictive(context: Context, settings: PredictiveSettings) -> Result:
    context.shield, result = _predictive(context, settings)
    return result


def prepare_learned(context: Context, settings: LearnedSettings) -> None:
    from saferl.shield.learned.fitting import check_learned

    _require_shieldable(context)
    check_learned(context.env, context.spec, settings)
    context.require_within_episode("shield.horizon", settings.horizon)


def run_learned(context: Context, settings: LearnedSettings) -> Result:
    from saferl.envs.point_goal.environment import SafetyEnvironment
    from saferl.shield.learned.fitting import learn_shield

    experiment, env = context.experiment, context.env
    if context.agent is None and not settings.train:
        context.agent = context.obtain_agent(experiment.choices["agent"].settings, None)
    env = env.for_training() if isinstance(env, SafetyEnvironment) else env
    agent = context.agent.policy if context.agent else None
    context.shield, result = learn_shield(
        env, context.spec, settings, experiment.disturbance, agent=agent, seed=context.seed, workers=context.workers
    )
    return result


def _require_shieldable(context: Context) -> None:
    context.require_acting_agent("A shield")
    context.require_formula("A shield")


def _predictive(context: Context, settings: PredictiveSettings) -> "tuple[Shield, Result]":
    from saferl.envs.point_goal.environment import SafetyEnvironment
    from saferl.shield.lidar import make_lidar_shield
    from saferl.shield.predictive import make_predictive_shield

    if isinstance(context.env, SafetyEnvironment):
        return make_lidar_shield(context.env, context.spec, settings, context.experiment.disturbance)
    return make_predictive_shield(context.env, context.spec, settings, context.experiment.disturbance)
