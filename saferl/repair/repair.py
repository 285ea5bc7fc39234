"""`repair=penalty`: rounds of retraining, each under a penalty from what the rounds before have shown."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import numpy as np

from saferl.core.counterexample import Counterexample
from saferl.core.policy import Policy
from saferl.core.traces import Traces
from saferl.repair.penalty import RiskPenalty, states_before
from saferl.repair.settings import PenaltySettings
from saferl.risk.labels import label_signals
from saferl.risk.risk import Risk
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop

_COMPILED_EPISODES, _REAL_EPISODES = 256, 32
_WEIGHT_STEP = 1.5


class HasPolicy(Protocol):
    @property
    def policy(self) -> Policy: ...


Agent = TypeVar("Agent", bound=HasPolicy)


@dataclass(frozen=True, eq=False)
class Round(Generic[Agent]):
    """Measured on the episodes that choose among the rounds. Round 0 is the original agent."""

    agent: Agent
    #: The penalty for a step of certain danger.
    weight: float
    mean_return: float
    #: The mean cost of an episode or, if the risk is that of a violation, the share of violating episodes.
    harm: float
    #: The standard error of `mean_return`.
    return_error: float = 0.0


def repair(
    loop: Loop,
    original: Agent,
    risk: Risk,
    counterexamples: Sequence[Counterexample],
    settings: PenaltySettings,
    retrain: Callable[[Agent, RiskPenalty], Agent],
    *,
    seed: int = 0,
    workers: int | None = None,
) -> list[Round[Agent]]:
    """`loop` is where training happens. `retrain` returns a new agent, and leaves the one that it goes on from."""
    event, features = risk.labels.event, risk.model.features
    signals = [*label_signals(event, risk.formula), *features.signals, "reward", *{"cost"} & set(loop.env.signals)]
    episodes = _COMPILED_EPISODES if loop.env.is_compiled(signals) else _REAL_EPISODES
    seen: list[Traces] = []

    def measure(agent: Agent, weight: float) -> Round[Agent]:
        own = replace(loop, policy=agent.policy)
        seen.append(traces := rollout(own, episodes, seed=seed, stage="repair", signals=signals, workers=workers))
        harm = traces.total("cost") if event == "cost" else risk.formula.evaluate(traces).violated
        returns = traces.total("reward")
        error = float(returns.std(ddof=1)) / math.sqrt(episodes)
        return Round(agent, weight, float(returns.mean()), float(harm.mean()), error)

    rounds = [measure(original, 0.0)]
    states = states_before(counterexamples, features, risk.labels.horizon)
    if not (len(states) or rounds[0].harm or risk.labels.unsafe.any()):
        return rounds
    weight = settings.weight * (float(np.nanmean(np.abs(seen[0]["reward"]))) or 1.0)
    for _ in range(settings.rounds):
        rounds.append(measure(retrain(rounds[-1].agent, RiskPenalty(risk, states, weight, settings)), weight))
        weight = next_weight(rounds, settings)
        if len(rounds) <= settings.rounds and any(one.harm for one in rounds):
            risk = risk.refitted(Traces.concatenate(seen))
    return rounds


def next_weight(rounds: Sequence[Round[Agent]], settings: PenaltySettings) -> float:
    """Seeks the highest weight that keeps enough return."""
    borne = [one.weight for one in rounds[1:] if keeps_return(one, rounds[0], settings)]
    excessive = [one.weight for one in rounds[1:] if not keeps_return(one, rounds[0], settings)]
    if borne and excessive:
        return math.sqrt(max(borne) * min(excessive))
    return max(borne) * _WEIGHT_STEP if borne else min(excessive) / _WEIGHT_STEP


def keeps_return(one: Round[Agent], original: Round[Agent], settings: PenaltySettings) -> bool:
    """With a margin: the round that is chosen lies near the limit, and is partly a lucky one."""
    floor = original.mean_return - (1 - settings.keep_return) * abs(original.mean_return)
    return one.mean_return - 2 * one.return_error >= floor


def best_round(rounds: Sequence[Round[Agent]], settings: PenaltySettings) -> int:
    """The safest that keeps enough return, and of equals the latest. If none does, the one of the highest return."""

    def rank(index: int) -> tuple[bool, float, int]:
        one = rounds[index]
        enough = keeps_return(one, rounds[0], settings)
        return enough, -one.harm if enough else one.mean_return, index

    return max(range(1, len(rounds)), key=rank)
