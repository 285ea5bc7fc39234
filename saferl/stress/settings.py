"""The keys of the `stress` group."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from saferl.core.errors import require
from saferl.core.ranges import at_least, at_most, between

#: One number for every component, or one for each.
Each: TypeAlias = float | tuple[float, ...]
Counts: TypeAlias = int | tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class RewardSettings:
    """What `mcts`, `qlearning` and `sac` maximise, and every solver reports as the score."""

    #: Whether log-likelihoods are relative to the mode. Those that are reported always are.
    marginalize: bool = True
    heuristic: Literal["gradient", "minimum", "final"] = "gradient"
    #: None takes the simulation's own or, failing that, enough to pay for three deviations in every variable and step.
    event_bonus: float | None = None
    likelihood_weight: float = 1.0
    event_weight: float = 1.0
    heuristic_weight: float = 1.0
    #: From one episode's signals to one more reward for each step: a callable, `module.name` or `file.py:name`.
    custom: str | Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        keys = ("event_bonus", "likelihood_weight", "event_weight", "heuristic_weight")
        at_least(self, "stress.reward", 0, *keys)


@dataclass(frozen=True, kw_only=True)
class ValueSettings:
    """Policy-value verification. It runs if `low` or `high` is set: the condition is `low <= statistic <= high`."""

    low: float | None = None
    high: float | None = None
    statistic: Literal["mean", "spread"] = "mean"
    #: The section's axes: inputs with their ranges. By default the first two, over the range seen in training.
    axes: dict[str, tuple[float, float]] = field(default_factory=dict)
    #: Makes an axis a direction: a name of your own, and how much of each input one unit of it adds.
    directions: dict[str, dict[str, float]] = field(default_factory=dict)
    #: The other inputs, and the origin of directions. By default `step` is 0, and the rest are mid-range.
    fixed: dict[str, float] = field(default_factory=dict)
    #: Cells are halved until their sides are at most this share of the section's.
    tolerance: float = 0.01
    max_cells: int = 2_000_000

    def __post_init__(self) -> None:
        require(self.bounds[0] <= self.bounds[1], "stress.value.low must be a number, and at most stress.value.high.")
        between(self, "stress.value", 1e-6, 1, "tolerance")
        at_least(self, "stress.value", 1, "max_cells")
        for name, (low, high) in self.axes.items():
            require(-math.inf < low < high < math.inf, f"stress.value.axes.{name} must be [low, high], low < high.")
        for name in self.directions:
            require(name in self.axes, f"stress.value.directions.{name} needs a range in stress.value.axes.{name}.")
        require(
            self.wanted or not (self.axes or self.fixed),
            "stress.value needs a condition. Set stress.value.low, stress.value.high or both.",
        )

    @property
    def wanted(self) -> bool:
        return self.low is not None or self.high is not None

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high


@dataclass(frozen=True, kw_only=True)
class StressSettings:
    #: The most that the solver may simulate.
    episodes: int = 10_000
    #: How many failures are kept.
    top_k: int = 10
    #: Two failures are distinct if their standardised disturbances differ by more than this share of their size.
    distinct: float = 0.3
    #: Cuts episodes after so many steps.
    horizon: int | None = None
    #: Episodes under random disturbances, and as many under none, beside the solver's.
    baseline: int = 200
    reward: RewardSettings = field(default_factory=RewardSettings)

    def __post_init__(self) -> None:
        at_least(self, "stress", 1, "episodes", "top_k", "horizon", "baseline")
        at_most(self, "stress", 10_000, "top_k", "baseline")
        at_most(self, "stress", 1_000_000, "horizon")
        at_least(self, "stress", 0, "distinct")


@dataclass(frozen=True, kw_only=True)
class McsSettings(StressSettings):
    pass


@dataclass(frozen=True, kw_only=True)
class CemSettings(StressSettings):
    #: Episodes in each generation of a search. The search starts again until the budget is spent.
    population: int = 100
    #: The share of a generation that the next is fitted to.
    elite: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, "stress", 10, "population")
        at_most(self, "stress", 100_000, "population")
        between(self, "stress", 0, 1, "elite")


@dataclass(frozen=True, kw_only=True)
class MctsSettings(StressSettings):
    #: A node that has been visited n times has at most `k * n**alpha` children, and always one.
    k: float = 1.0
    alpha: float = 0.7
    #: The weight of exploration.
    c: float = 1.0
    #: The chance that a step of a rollout repeats that of the best episode through the leaf's parent.
    reuse: float = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, "stress", 0, "k", "c")
        between(self, "stress", 0, 1, "alpha", "reuse")


@dataclass(frozen=True, kw_only=True)
class GlobalSettings(StressSettings):
    """Of a solver that learns an adversary. Its actions are in standard deviations."""

    act_mins: Each = -3.0
    act_maxs: Each = 3.0
    #: Fresh starts from which the learned adversary's failure rate is measured, beside the budget.
    test_episodes: int = 10_000

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, "stress", 1, "test_episodes")
        at_least(self, "stress", -40, "act_mins", "act_maxs")


@dataclass(frozen=True, kw_only=True)
class QLearningSettings(GlobalSettings):
    #: None takes the range that random episodes cover.
    state_mins: Each | None = None
    state_maxs: Each | None = None
    state_divs: Counts = 10
    act_divs: Counts = 10
    alpha: float = 0.1
    gamma: float = 1.0
    eps: float = 0.25
    reverse_update: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, "stress", 1, "state_divs", "act_divs")
        between(self, "stress", 0, 1, "alpha", "gamma", "eps")


@dataclass(frozen=True, kw_only=True)
class SacSettings(GlobalSettings):
    #: Training ends after so many steps or `episodes` episodes, whichever comes first.
    steps: int = 100_000
    episodes: int = 100_000
    gamma: float = 0.99
    max_buffer_size: int = 100_000
    hidden_sizes: tuple[int, ...] = (64, 64)
    num_q: int = 2
    activation: Literal["relu", "tanh"] = "relu"
    #: Adam's at the start, for the critics, the actor and the entropy's weight. It falls linearly to a tenth.
    learning_rate: float = 3e-3
    batch_size: int = 256
    #: Steps of uniformly random actions at the start.
    start_steps: int = 2000
    #: Steps before the first update, and between updates. Whole episodes are run, so these are least values.
    update_after: int = 1000
    update_every: int = 500
    #: Gradient steps for each `update_every` steps.
    num_batches: int = 25
    polyak: float = 0.95
    #: None is minus the number of actions.
    target_entropy: float | None = None
    #: Checkpoints are written to this folder during training. `max_saved` keeps only the latest; 0 keeps all.
    save_dir: str | None = None
    save_every: int = 10_000
    max_saved: int = 0
    value: ValueSettings = field(default_factory=ValueSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = ("steps", "max_buffer_size", "hidden_sizes", "num_q", "batch_size", "update_every", "save_every")
        at_least(self, "stress", 1, *counts, "num_batches")
        at_most(self, "stress", 16_384, "hidden_sizes")
        at_most(self, "stress", 100, "num_q")
        at_most(self, "stress", 1_000_000, "batch_size")
        at_most(self, "stress", 100_000_000, "max_buffer_size")
        at_least(self, "stress", 0, "learning_rate", "start_steps", "update_after", "max_saved")
        between(self, "stress", 0, 1, "gamma", "polyak")


@dataclass(frozen=True, kw_only=True)
class CustomSettings(StressSettings):
    #: Called with the `Search` and `kwargs`: a callable, `module.name` or `file.py:name`.
    target: str | Callable[..., Any]
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(StressSettings):
    #: A saved failure (.json) or adversary (.npz), or `random` or `null`.
    path: str | None
    #: For an adversary: start variables and their values. The others are drawn as usual.
    start: dict[str, float] = field(default_factory=dict)
    value: ValueSettings = field(default_factory=ValueSettings)
