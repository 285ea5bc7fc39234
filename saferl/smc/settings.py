"""The keys of the `smc` group."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from saferl.core.errors import did_you_mean, require

Kind = Literal[
    "violation", "satisfaction", "robustness", "function", "cost",
    "return", "episode_length", "goal", "truncation", "unsuccessful_termination",
]  # fmt: skip
MethodName = Literal[
    "auto", "sequential_clopper_pearson", "inverse_binomial", "betting_bentkus", "betting", "ebstop",
    "clopper_pearson", "hoeffding", "dkw", "wilson", "normal", "student_t", "sequential_student_t", "chow_robbins",
]  # fmt: skip
#: The name under which the violation probability of `spec.formula` appears in tables.
MAIN = "violation"
USUAL_EPISODES = 1000
_SMALLEST_EPSILON = 1e-9
_SMALLEST_KAPPA = 1e-15


@dataclass(frozen=True, kw_only=True)
class PropertySettings:
    """A number for each episode, and what to find out about it. docs/smc.md defines the kinds."""

    #: By default `function` or `violation` if a function or a formula is given, and otherwise the property's name.
    kind: Kind | None = None
    #: For violation, satisfaction and robustness; by default `spec.formula`.
    formula: str | None = None
    #: From one episode's signals to a number: a callable, `module.name` or `file.py:name`.
    function: str | Callable[..., Any] | None = None
    #: Those that the function reads; by default all. Fewer are faster.
    signals: tuple[str, ...] | None = None
    #: The discount of `return`.
    gamma: float = 0.99
    #: `goal` is reached if the last reward is at least this.
    goal_reward: float = 1.0
    #: The smallest and the largest value that an episode can give.
    bounds: tuple[float, float] | None = None
    #: Whether a function gives only 0 and 1.
    binomial: bool = False
    statistic: Literal["mean", "quantile", "cvar"] = "mean"
    #: The share of episodes in the tail that a quantile or CVaR is about.
    level: float = 0.05
    tail: Literal["lower", "upper"] = "lower"
    #: The half-width to reach. Without one, the property is reported when the others are done.
    epsilon: float | None = None
    relative: bool = False
    #: By default `smc.kappa` and `smc.sound`.
    kappa: float | None = None
    sound: bool | None = None
    method: MethodName = "auto"

    def kind_for(self, name: str) -> str:
        return self.kind or ("function" if self.function else "violation" if self.formula else name)

    def check(self, name: str) -> None:
        key, kind = f"smc.properties.{name}", self.kind_for(name)
        # The name becomes part of metric keys and column names.
        require(
            re.fullmatch(r"\w[\w-]{0,63}", name) is not None and name not in (MAIN, "episode"),
            f"{key}: the name must be at most 64 letters, digits, underscores and hyphens, and not {MAIN} or episode.",
        )
        require(
            kind in get_args(Kind),
            f"{key}: there is no kind '{kind}'. Set kind, formula or function. {did_you_mean(kind, get_args(Kind))}",
        )
        require((kind == "function") == bool(self.function), f"{key}: give a function if and only if kind=function.")
        require(
            not self.formula or kind in ("violation", "satisfaction", "robustness"),
            f"{key}: kind={kind} takes no formula. Use violation, satisfaction or robustness.",
        )
        require(0 <= self.gamma <= 1, f"{key}.gamma must be between 0 and 1.")
        require(math.isfinite(self.goal_reward), f"{key}.goal_reward must be finite.")
        require(
            self.bounds is None or self.bounds[0] < self.bounds[1],
            f"{key}.bounds must be [low, high], with low < high.",
        )
        require(self.statistic in ("mean", "quantile", "cvar"), f"{key}.statistic must be mean, quantile or cvar.")
        require(0 < self.level < 1, f"{key}.level must be above 0 and below 1.")
        require(self.tail in ("lower", "upper"), f"{key}.tail must be lower or upper.")
        require(self.epsilon is not None or not self.relative, f"{key}.relative needs {key}.epsilon.")
        _check_accuracy(key, self.epsilon, self.relative, self.kappa)
        _check_method(key, self.method)


@dataclass(frozen=True, kw_only=True)
class SmcSettings:
    """What all options share."""

    #: The chance that an interval misses the true value, or that a test errs.
    kappa: float = 0.05
    #: More properties, by name. They share the episodes.
    properties: dict[str, PropertySettings] = field(default_factory=dict)
    #: Splits `kappa` evenly, so that all intervals hold together.
    joint: bool = False
    #: False lets `auto` choose methods that are only approximately right.
    sound: bool = True
    max_seconds: float | None = None
    #: An earlier run's folder, or its checkpoint.json.
    resume: str | None = None
    #: Keeps every episode's values, at 8 bytes each.
    keep_samples: bool = False
    #: Keeps the trajectories of so many episodes, the first.
    keep_traces: int = 0

    def __post_init__(self) -> None:
        _check_accuracy("smc", None, False, self.kappa)
        require(self.max_seconds is None or self.max_seconds > 0, "smc.max_seconds must be above 0, or null.")
        require(0 <= self.keep_traces <= 100_000, "smc.keep_traces must be from 0 to 100,000.")
        for name, one in self.properties.items():
            one.check(name)
            require(
                not self.joint or one.kappa is None,
                f"smc.joint=true splits smc.kappa among the properties. Remove smc.properties.{name}.kappa.",
            )


@dataclass(frozen=True, kw_only=True)
class FixedSettings(SmcSettings):
    #: By default all that a recording has, or `USUAL_EPISODES` simulated ones.
    episodes: int | None = None
    method: MethodName = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.episodes is None or self.episodes >= 1, "smc.episodes must be at least 1.")
        _check_method("smc", self.method)


@dataclass(frozen=True, kw_only=True)
class OpenEndedSettings(SmcSettings):
    #: Episodes before a resume count too.
    max_episodes: int = 10_000_000

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.max_episodes >= 1, "smc.max_episodes must be at least 1.")


@dataclass(frozen=True, kw_only=True)
class SequentialSettings(OpenEndedSettings):
    #: Half the width of the interval to reach.
    epsilon: float = 0.01
    #: Makes `epsilon` a share of the estimate.
    relative: bool = False
    method: MethodName = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_accuracy("smc", self.epsilon, self.relative, None)
        _check_method("smc", self.method)


@dataclass(frozen=True, kw_only=True)
class ThresholdSettings(OpenEndedSettings):
    """`smc=test`: is the violation probability at most `threshold`?"""

    threshold: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            _SMALLEST_EPSILON <= self.threshold <= 1 - _SMALLEST_EPSILON,
            f"smc.threshold must be at least {_SMALLEST_EPSILON:g} and below 1. No number of episodes can show that "
            "a probability is 0: use a verifier for that.",
        )


def _check_accuracy(key: str, epsilon: float | None, relative: bool, kappa: float | None) -> None:
    require(
        epsilon is None or _SMALLEST_EPSILON <= epsilon < (1 if relative else math.inf),
        f"{key}.epsilon must be at least {_SMALLEST_EPSILON:g} and finite; a relative one must be below 1.",
    )
    require(
        kappa is None or _SMALLEST_KAPPA <= kappa <= 0.5,
        f"{key}.kappa is the chance of error (0.05 for 95% confidence). It must be from {_SMALLEST_KAPPA:g} to 0.5.",
    )


def _check_method(key: str, method: str) -> None:
    known = get_args(MethodName)
    require(method in known, f"{key}.method: there is no method '{method}'. {did_you_mean(method, known)}")
