"""The keys of the `agent` group."""

import math
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from saferl.core.errors import require
from saferl.core.ranges import at_least, at_most, between


@dataclass(frozen=True)
class TrainingSettings:
    """What every trained agent has. All but `deterministic` is part of the cache key."""

    #: The most environment steps to train for. Training stops sooner once the task is solved.
    steps: int = 100_000
    #: False samples actions, as the agent did in training.
    deterministic: bool = True
    #: The width of each hidden layer.
    hidden: tuple[int, ...] = (64, 64)
    learning_rate: float = 1e-3
    gamma: float = 0.99
    batch_size: int = 256
    #: Copies of the environment that step together.
    envs: int = 16
    #: Standardises observations and scales rewards by running statistics (`VecNormalize`). Not for images.
    normalize: bool = True
    #: Steps between checkpoints. Each is scored on episodes that training never sees, and the best is kept.
    eval_every: int = 2048
    #: By default 128 where the environment's model can simulate them, else 16.
    eval_episodes: int | None = None
    #: The mean return that solves the task. By default Gymnasium's reward threshold, if there is one.
    target_return: float | None = None
    #: False trains for all of `steps`. An agent keeps growing steadier long after its return is full.
    stop_when_solved: bool = True
    #: Ranges of state variables in which training episodes begin, in place of the start's. Needs a white-box model,
    #: and does not apply under a shield, whose guarantee is for the start box.
    starts: dict[str, tuple[float, float]] = field(default_factory=dict)
    #: Cuts episodes that begin in `starts` after so many steps, which leaves more time for new ones.
    drill_steps: int = 100

    def __post_init__(self) -> None:
        at_least(
            self, "agent", 1, "steps", "batch_size", "envs", "eval_every", "eval_episodes", "drill_steps", "hidden"
        )
        at_most(self, "agent", 16_384, "hidden", "envs")
        at_most(self, "agent", 1_000_000, "batch_size")
        require(
            all(-math.inf < low <= high < math.inf for low, high in self.starts.values()),
            "Each range in agent.starts must be [low, high], both finite, with low <= high.",
        )
        between(self, "agent", 0, 1, "gamma")
        require(0 < self.learning_rate < math.inf, "agent.learning_rate must be positive.")


@dataclass(frozen=True)
class DqnSettings(TrainingSettings):
    """Stable-Baselines3's DQN with a ReLU network."""

    learning_rate: float = 3e-3
    batch_size: int = 128
    buffer_size: int = 100_000
    #: Random steps before the first update.
    learning_starts: int = 1000
    #: Rewards that a target adds up before it bootstraps.
    n_steps: int = 20
    #: Steps of each environment between updates, and the gradient steps in one update.
    train_freq: int = 8
    gradient_steps: int = 16
    target_update_interval: int = 128
    #: The chance of a random action falls from 1 to `final_epsilon` over so many steps.
    exploration_steps: int = 8000
    final_epsilon: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, "agent", 1, "buffer_size", "n_steps", "train_freq", "gradient_steps")
        at_most(self, "agent", 100_000_000, "buffer_size")
        at_least(self, "agent", 1, "target_update_interval", "exploration_steps")
        between(self, "agent", 0, 1, "final_epsilon")
        at_least(self, "agent", 0, "learning_starts")


@dataclass(frozen=True)
class PpoSettings(TrainingSettings):
    """Stable-Baselines3's PPO."""

    activation: Literal["tanh", "relu"] = "tanh"
    #: Steps of each environment between updates.
    n_steps: int = 64
    n_epochs: int = 10
    gae_lambda: float = 0.95
    clip_range: float = 0.2
    ent_coef: float = 0.0
    #: The learning rate falls in a straight line, to zero at `steps`.
    anneal: bool = False
    #: The logarithm of the noise on continuous actions, at the start.
    log_std_init: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, "agent", 1, "n_steps", "n_epochs")
        at_most(self, "agent", 100_000_000 // self.envs, "n_steps")
        between(self, "agent", -10, 10, "log_std_init")
        between(self, "agent", 0, 1, "gae_lambda", "clip_range", "ent_coef")
        require(
            min(self.batch_size, self.n_steps * self.envs) >= 2,
            "agent.batch_size, and agent.n_steps times agent.envs, must be at least 2.",
        )


@dataclass(frozen=True)
class PpoLagrangianSettings(PpoSettings):
    """PPO on the reward minus a multiple of the cost. A PID controller sets the multiplier."""

    #: On the mean cost of an episode. The checkpoint kept is the best of those within it.
    cost_limit: float = 25.0
    #: The controller aims at this share of the limit, which leaves room for chance.
    cost_aim: float = 0.8
    #: Its gains on the relative excess of cost, on the sum of that over all rollouts, and on its rise.
    kp: float = 0.02
    ki: float = 0.005
    kd: float = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        between(self, "agent", 0, 1, "cost_aim")
        at_least(self, "agent", 0, "cost_limit", "kp", "ki", "kd")


@dataclass(frozen=True)
class QLearningSettings:
    """Tabular Q-learning. All but `deterministic` is part of the cache key."""

    episodes: int = 5000
    #: Replaces `episodes`: none starts after so many steps.
    steps: int | None = None
    #: False keeps exploring with `final_epsilon`.
    deterministic: bool = True
    #: On the gridworld: its own cell only, or the guards too. Elsewhere it sees the whole observation.
    sees: Literal["cell", "guards"] = "cell"
    learning_rate: float = 0.1
    gamma: float = 0.95
    #: The chance of a random action starts at 1, and shrinks by this factor an episode down to `final_epsilon`.
    epsilon_decay: float = 0.995
    final_epsilon: float = 0.01
    #: Episodes that run side by side and update one table.
    envs: int = 64
    #: Episodes between checkpoints. Each is scored on episodes that training never sees, and the best is kept.
    eval_every: int = 256

    def __post_init__(self) -> None:
        at_least(self, "agent", 1, "episodes", "steps", "envs", "eval_every")
        at_most(self, "agent", 16_384, "envs")
        between(self, "agent", 0, 1, "learning_rate", "gamma", "epsilon_decay", "final_epsilon")
        require(self.sees in ("cell", "guards"), "agent.sees must be cell or guards.")


@dataclass(frozen=True)
class HeuristicSettings:
    """The environment's built-in controller."""


@dataclass(frozen=True)
class RandomSettings:
    """Uniformly random actions."""


@dataclass(frozen=True)
class FileSettings:
    #: A Stable-Baselines3 zip, an ONNX file, a Q-table, a model folder written by saferl, or `runs:/<id>/model`.
    path: str
    #: Saved `VecNormalize` statistics, or "none". By default they are looked for beside the file.
    normalize_path: str | None = None
    deterministic: bool = True
    #: False accepts an agent that was trained on observations with other bounds.
    check_bounds: bool = True
    #: Whether an ONNX graph's output is scaled from [-1, 1] to the action bounds. Needed if it ends in tanh.
    rescale: bool | None = None


@dataclass(frozen=True)
class PythonSettings:
    #: `module.name` or `file.py:name`: a function from one observation to one action, or a policy class.
    target: str
    #: False declares that the agent samples its actions. It is also passed to `predict`.
    deterministic: bool = True


UntrainedSettings: TypeAlias = HeuristicSettings | RandomSettings | FileSettings | PythonSettings
TrainedSettings: TypeAlias = DqnSettings | PpoSettings | QLearningSettings
AgentSettings: TypeAlias = TrainedSettings | UntrainedSettings
