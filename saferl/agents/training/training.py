"""What training takes and leaves behind. Reading a trained agent needs none of Stable-Baselines3."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from gymnasium import spaces

from saferl.agents.sb3.vec_normalize import NO_STATISTICS
from saferl.agents.settings import DqnSettings, FileSettings, PpoLagrangianSettings, TrainingSettings
from saferl.agents.task import Space, Task, is_image, parts
from saferl.agents.training.drills import drill_box
from saferl.core.device import choose_device
from saferl.core.errors import require
from saferl.envs.environment import Environment
from saferl.envs.point_goal.environment import SafetyEnvironment

#: Part of the cache key. Raise it whenever the same settings would train another agent, or store it differently.
TRAINING_VERSION = 2
AGENT_FILE = "agent.zip"
TABLE_FILE = "table.npz"
STATISTICS_FILE = "vecnormalize.pkl"
EPISODES_FILE = "episodes.parquet"
_HISTORY_FILE = "history.json"
# The smallest image that fits Stable-Baselines3's convolutions.
_MIN_IMAGE_SIDE = 36
_MAX_REAL_ROBOTS = 32

Settings = TypeVar("Settings", bound=TrainingSettings)


class Score(NamedTuple):
    """Of one checkpoint. The greater `rank` is the better agent."""

    solved: bool
    mean_return: float
    #: Among equal returns, prefers the agent that holds out better past the time limit. From 0 to 1.
    endurance: float = 0.0
    #: Measured only under a limit on the cost.
    mean_cost: float | None = None
    #: By how much the mean cost, plus two standard errors, passes that limit.
    excess: float = 0.0

    @property
    def rank(self) -> tuple[float, ...]:
        return -self.excess, self.solved, self.mean_return, self.endurance


@dataclass(frozen=True)
class History:
    steps: int
    seconds: float
    #: The step at which the kept checkpoint was taken, and its score.
    best_step: int
    best: Score
    #: Pairs of a step and a return: of each training episode, and the mean of each checkpoint.
    returns: Sequence[tuple[int, float]]
    evaluations: Sequence[tuple[int, float]]
    #: Under a limit on the cost: pairs of a step and each checkpoint's mean cost, or the multiplier.
    cost_limit: float | None = None
    costs: Sequence[tuple[int, float]] = ()
    multipliers: Sequence[tuple[int, float]] = ()
    #: What it trained on, and on what checkpoints were scored.
    dynamics: str = "real"
    #: The step from which an interrupted training last went on.
    resumed_at: int = 0

    def save(self, folder: Path) -> None:
        (folder / _HISTORY_FILE).write_text(json.dumps({"format": TRAINING_VERSION} | asdict(self)), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "History":
        record = json.loads((folder / _HISTORY_FILE).read_bytes())
        del record["format"]
        return cls(**record | {"best": Score(*record["best"])})


def checkpoint_in(folder: Path, deterministic: bool = True) -> FileSettings:
    statistics = folder / STATISTICS_FILE
    agent = folder / TABLE_FILE if (folder / TABLE_FILE).exists() else folder / AGENT_FILE
    return FileSettings(str(agent), str(statistics) if statistics.exists() else NO_STATISTICS, deterministic)


def check_training(env: Environment, settings: TrainingSettings) -> None:
    if settings.starts:
        drill_box(env.require_model("agent.starts"), settings.starts)
    require(
        not isinstance(settings, PpoLagrangianSettings) or "cost" in env.signals,
        f"agent=ppo_lagrangian needs a cost, and {env.name} has none. "
        "Set env.cost_key to the entry of info that holds it, or use agent=ppo.",
    )
    require(
        not isinstance(settings, DqnSettings) or isinstance(env.action_space, spaces.Discrete),
        f"agent=dqn needs Discrete actions, but {env.name} has {env.action_space}. Use agent=ppo.",
    )
    require(
        not isinstance(env.action_space, spaces.Box) or env.action_space.is_bounded(),
        f"Training needs bounded actions, but {env.name} has {env.action_space}. Bound them with env.wrappers.",
    )


def for_training(env: Environment, settings: Settings) -> tuple[Environment, Settings]:
    """The twin, if it is to be used. Each real robot holds a MuJoCo scene, so a recipe for many is scaled down."""
    if not isinstance(env, SafetyEnvironment):
        return env, settings
    env = env.for_training()
    factor = -(-settings.envs // _MAX_REAL_ROBOTS)
    if env.dynamics == "twin" or factor == 1:
        return env, settings
    episodes = settings.eval_episodes and max(2, settings.eval_episodes // factor)
    return env, replace(
        settings, envs=settings.envs // factor, batch_size=max(2, settings.batch_size // factor), eval_episodes=episodes
    )


def needs_convolutions(space: Space) -> bool:
    return any(is_image(part) and sorted(part.shape or ())[1] >= _MIN_IMAGE_SIDE for part in parts(space))


def resolve_device(env: Task, device: str) -> str:
    """`auto` takes a GPU only for images: a small perceptron trains faster on the processor."""
    return "cpu" if device == "auto" and not needs_convolutions(env.observation_space) else choose_device(device)
