"""The agent stage: loads an agent, or takes a trained one from the cache, training it first if need be."""

import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from saferl.agents.factory import make_agent
from saferl.agents.folder import resolve_file
from saferl.agents.settings import (
    AgentSettings,
    DqnSettings,
    FileSettings,
    PpoLagrangianSettings,
    PpoSettings,
    PythonSettings,
    QLearningSettings,
    TrainedSettings,
    TrainingSettings,
    UntrainedSettings,
)
from saferl.agents.training.q_learning import Learner, train_table
from saferl.agents.training.training import (
    EPISODES_FILE,
    TRAINING_VERSION,
    History,
    check_training,
    checkpoint_in,
    resolve_device,
)
from saferl.core.errors import SafeRLError
from saferl.core.policy import Policy
from saferl.core.result import Result
from saferl.core.shield import Shield
from saferl.core.stored import DAMAGE
from saferl.core.trace_file import load_traces
from saferl.envs.environment import Environment
from saferl.runner.agent.mlflow_model import RUNS_SCHEME, download_model, model_uri
from saferl.runner.agent.result import loaded_result, training_result
from saferl.runner.agent.score import make_score
from saferl.runner.cache import cached_folder
from saferl.spec.spec import Spec

if TYPE_CHECKING:
    from saferl.agents.training.retraining import Retraining

_ALGORITHMS = {
    DqnSettings: "dqn",
    PpoSettings: "ppo",
    PpoLagrangianSettings: "ppo_lagrangian",
    QLearningSettings: "q_learning",
}


@dataclass(frozen=True, eq=False)
class ObtainedAgent:
    policy: Policy
    result: Result
    #: Makes the same policy again, without training or a download.
    source: UntrainedSettings
    #: Where the cache holds a trained or downloaded agent.
    folder: Path | None = None


def check_agent(env: Environment, settings: AgentSettings) -> None:
    """Refuses what can be refused without training, reading weights or running the user's code."""
    if isinstance(settings, TrainingSettings):
        check_training(env, settings)
    elif isinstance(settings, QLearningSettings):
        Learner(env, settings)
    elif isinstance(settings, FileSettings) and settings.path.startswith(RUNS_SCHEME):
        model_uri(settings.path)
    elif isinstance(settings, FileSettings):
        resolve_file(settings)
    elif not isinstance(settings, PythonSettings):
        make_agent(env, settings)


def obtain_agent(
    env: Environment,
    settings: AgentSettings,
    spec: Spec,
    *,
    seed: int,
    device: str,
    workers: int | None,
    cache: Path,
    shield: Shield | None = None,
    retraining: "Retraining | None" = None,
) -> ObtainedAgent:
    """`spec` only counts the violations in training: it has no part in what is trained or kept. `shield` has."""
    if isinstance(settings, TrainedSettings):
        device = "cpu" if isinstance(settings, QLearningSettings) else resolve_device(env, device)
        return _trained(env, settings, spec, seed, device, workers, cache, shield, retraining)
    folder = None
    if isinstance(settings, FileSettings) and settings.path.startswith(RUNS_SCHEME):
        folder = download_model(settings.path, cache)
        settings = replace(settings, path=str(folder))
    source = resolve_file(settings)
    policy = make_agent(env, source)
    return ObtainedAgent(policy, loaded_result(policy, source), source, folder)


def _trained(
    env: Environment,
    settings: TrainedSettings,
    spec: Spec,
    seed: int,
    device: str,
    workers: int | None,
    cache: Path,
    shield: Shield | None,
    retraining: "Retraining | None",
) -> ObtainedAgent:
    algorithm = _ALGORITHMS[type(settings)]
    label = re.sub(r"[^A-Za-z0-9]+", "_", env.name)[:60] + f"-{algorithm}-v{TRAINING_VERSION}"
    key = (env.fingerprint, env.signals, replace(settings, deterministic=True), seed, device)
    train = partial(_train, env, settings, seed, device, workers, shield, retraining)
    folder, cached = cached_folder(
        cache, label, (*key, *(one.fingerprint for one in (shield, retraining) if one)), train
    )
    source = checkpoint_in(folder, settings.deterministic)
    try:
        policy, history, traces = make_agent(env, source), History.load(folder), load_traces(folder / EPISODES_FILE)
    except (*DAMAGE, SafeRLError) as error:
        raise SafeRLError(f"The cached agent is damaged. Delete {folder} to train it again.") from error
    policy.name = algorithm
    result = training_result(policy, history, traces, spec.formula, cached)
    if isinstance(settings, TrainingSettings) and settings.starts and not shield:
        drills = f"They were drills of at most {settings.drill_steps} steps from wide starts (agent.starts)."
        result = replace(result, summary=f"{result.summary} {drills}")
    return ObtainedAgent(policy, result, source, folder)


def _train(
    env: Environment,
    settings: TrainedSettings,
    seed: int,
    device: str,
    workers: int | None,
    shield: Shield | None,
    retraining: "Retraining | None",
    folder: Path,
) -> None:
    score = make_score(env, settings, seed, workers, shield, retraining)
    if isinstance(settings, QLearningSettings):
        train_table(env, settings, score, folder, seed=seed, shield=shield)
    else:
        from saferl.agents.training.sb3 import train

        resume = folder.with_suffix(".resume")
        train(
            env, settings, score, folder, seed=seed, device=device, shield=shield, resume=resume, retraining=retraining
        )
