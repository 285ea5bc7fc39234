"""What `repair=` does."""

import shutil
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

from saferl.agents.settings import DqnSettings, FileSettings, PpoSettings, QLearningSettings
from saferl.core.errors import require
from saferl.core.result import Result
from saferl.repair.settings import PenaltySettings
from saferl.runner.context import Context
from saferl.stress.settings import SacSettings

if TYPE_CHECKING:
    from saferl.core.counterexample import Counterexample
    from saferl.repair.penalty import RiskPenalty
    from saferl.runner.agent.obtain import ObtainedAgent


# No run can have a seed this high, so no other stage or run has seen the episodes of the comparison.
_FRESH_SEEDS = 1 << 31
_AFRESH = "The original agent's training cannot be continued, so the first round trains a new PPO agent."


def prepare_repair(context: Context, settings: PenaltySettings) -> None:
    from saferl.agents.training.training import check_training

    context.require_acting_agent("repair=penalty")
    context.require_formula("repair=penalty")
    require(
        not isinstance(context.experiment.choices["agent"].settings, QLearningSettings),
        "repair=penalty retrains a network. Use agent=dqn or agent=ppo, or keep the Q-table safe with a shield.",
    )
    check_training(context.env, _recipe(context, settings)[0])


def run_repair(context: Context, settings: PenaltySettings) -> Result:
    from saferl.agents.training.retraining import Retraining, files_of
    from saferl.agents.training.training import for_training
    from saferl.repair.repair import best_round, repair

    original, (recipe, continues) = cast("ObtainedAgent", context.agent), _recipe(context, settings)

    def retrain(agent: "ObtainedAgent", penalty: "RiskPenalty") -> "ObtainedAgent":
        origin = cast(FileSettings, agent.source) if continues or agent is not original else None
        # An agent that has learned already should not begin with random actions.
        chosen = replace(recipe, exploration_steps=1) if origin and isinstance(recipe, DqnSettings) else recipe
        return context.obtain_agent(chosen, context.training_shield, Retraining(penalty, origin))

    found = [one for result in context.results.values() for one in result.counterexamples]
    loop = replace(context.loop, env=for_training(context.env, recipe)[0])
    rounds = repair(loop, original, context.risk, found, settings, retrain, seed=context.seed, workers=context.workers)
    if len(rounds) == 1:
        summary = (
            "No episode was unsafe and no stage found a counterexample, so there is nothing to repair. "
            "Look for some with a verifier, a stress test or a disturbance."
        )
        return Result(summary, metrics={"rounds": 0, "counterexamples": 0})
    from saferl.monitor.comparison_plots import side_by_side
    from saferl.repair.comparison import compare

    repaired = rounds[best_round(rounds, settings)].agent
    before, after = (_evaluate(context, agent, settings.episodes) for agent in (original, repaired))
    result = compare(rounds, settings, before, after, independent=not context.env.carries_over)
    result = _with_replays(context, repaired, found, result)
    if "stress" in context.results:
        result = _with_stress(context, repaired, result)
    return replace(
        result,
        figures={"comparison": partial(side_by_side, {"before": before, "after": after})},
        files={file.name: partial(shutil.copyfile, file) for file in files_of(cast(FileSettings, repaired.source))},
        assumptions=[*[_AFRESH] * (not continues), *result.assumptions],
    )


def _recipe(context: Context, settings: PenaltySettings) -> tuple[DqnSettings | PpoSettings, bool]:
    """How each round trains, and whether the first can go on from the original agent."""
    recipe, continues = context.experiment.choices["agent"].settings, True
    if not isinstance(recipe, DqnSettings | PpoSettings):
        recipe, continues = _recipe_for_given(context)
    steps = settings.steps or recipe.steps
    return replace(recipe, steps=steps, eval_every=max(recipe.eval_every, steps // 8)), continues


def _recipe_for_given(context: Context) -> tuple[DqnSettings | PpoSettings, bool]:
    from saferl.agents.training.retraining import recipe_of
    from saferl.runner.config.validation import tuned

    source, env = cast("ObtainedAgent", context.agent).source, context.experiment.choices["env"].kind
    dqn, ppo = tuned(DqnSettings, env, "dqn"), tuned(PpoSettings, env, "ppo")
    recipe = recipe_of(source, context.loop.policy.network, dqn, ppo) if isinstance(source, FileSettings) else None
    return recipe or ppo, recipe is not None


def _evaluate(context: Context, agent: "ObtainedAgent", episodes: int) -> Result:
    from saferl.monitor.monitor import monitor
    from saferl.monitor.settings import MonitorSettings

    loop, settings = replace(context.loop, policy=agent.policy), MonitorSettings(episodes, 0, 1)
    return monitor(loop, context.spec, settings, seed=_FRESH_SEEDS + context.seed, workers=context.workers)


def _with_replays(context: Context, agent: "ObtainedAgent", found: list["Counterexample"], result: Result) -> Result:
    """An adversary's script answers the original agent's moves, so those counterexamples are not run again."""
    from saferl.rollout.replay import confirm

    loop, plain = replace(context.loop, policy=agent.policy), [one for one in found if one.script is None]
    limits = [None if one.trace.finished[0] else int(one.trace.steps[0]) for one in plain]
    again = sum(
        confirm(loop, context.spec.formula, one.key, one.start, limit) is not None
        for one, limit in zip(plain, limits, strict=True)
    )
    sentence = f" Of {len(plain)} counterexamples that were run again, {again} still violate the spec." * bool(plain)
    counts = {"counterexamples": len(found), "counterexamples_rerun": len(plain), "counterexamples_remaining": again}
    return replace(result, summary=result.summary + sentence, metrics={**result.metrics, **counts})


def _with_stress(context: Context, agent: "ObtainedAgent", result: Result) -> Result:
    """Failures that only a search finds do not show in ordinary episodes, so the search is made again."""
    from saferl.stress.stress import stress

    settings, device = context.experiment.choices["stress"].settings, context.experiment.run.device
    if isinstance(settings, SacSettings):
        # The folder holds the checkpoints of the original agent's adversary.
        settings = replace(settings, save_dir=None)
    loop = replace(context.loop, policy=agent.policy)
    again = stress(loop, context.spec, settings, seed=context.seed, workers=context.workers, device=device)
    metrics = {
        f"stress_{name}_{side}": found.metrics[name]
        for side, found in (("before", context.results["stress"]), ("after", again))
        for name in ("failures", "best_log_likelihood")
        if name in found.metrics
    }
    summary = f"{result.summary} The stress test again, on the repaired agent. {again.summary}"
    return replace(result, summary=summary, metrics={**result.metrics, **metrics}, interrupted=again.interrupted)
