"""The top-level keys, and the one typed value that a composed configuration becomes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from saferl.core.errors import require
from saferl.core.ranges import at_least
from saferl.rollout.settings import Disturbance
from saferl.spec.settings import SpecSettings

#: Monitored where the user states no requirement and the environment brings none.
NEUTRAL_FORMULA = "G(!truncated)"


@dataclass(frozen=True)
class TrackingSettings:
    enabled: bool = True
    #: None means MLFLOW_TRACKING_URI or, failing that, mlflow.db in the current folder.
    uri: str | None = None
    experiment: str = "saferl"
    #: None names the run after the chosen options.
    run_name: str | None = None

    def __post_init__(self) -> None:
        require(0 < len(self.experiment) <= 200, "tracking.experiment must have 1 to 200 characters.")


@dataclass(frozen=True)
class RunSettings:
    seed: int = 0
    device: str = "auto"
    #: None uses every core.
    workers: int | None = None
    fail_on: Literal["none", "violated", "unknown"] = "none"
    #: The folder of trained agents and shields.
    cache: str = ".saferl/cache"
    #: A Ray cluster for the episodes of `smc` and `stress`: "auto", or its head's HOST:PORT.
    cluster: str | None = None
    #: Run every analysis that applies, each as a child run.
    safety_case: bool = False
    tracking: TrackingSettings = field(default_factory=TrackingSettings)

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**31, f"seed must be from 0 to {2**31 - 1}.")
        require(re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device) is not None, "device must be auto, cpu or cuda.")
        require(
            self.workers is None or 0 < self.workers <= 1024, "workers must be from 1 to 1,024, or null for every core."
        )
        require(not self.cluster or self.workers != 1, "workers=1 keeps every episode here. Leave out it or cluster=.")


@dataclass(frozen=True)
class ComparisonSettings:
    #: Of evaluation. None takes as many as training had.
    episodes: int | None = None
    #: Each point of a curve is the mean of so many episodes.
    window: int = 100

    def __post_init__(self) -> None:
        at_least(self, "comparison", 1, "episodes", "window")


@dataclass(frozen=True)
class Choice:
    """The option chosen in one group, and its settings dataclass."""

    kind: str
    settings: Any


@dataclass(frozen=True)
class Experiment:
    run: RunSettings
    spec: SpecSettings
    disturbance: Disturbance
    #: By group, in the order in which the stages run. Groups set to `none` are left out.
    choices: Mapping[str, Choice]
    #: False if `spec.formula` is only `NEUTRAL_FORMULA` standing in.
    has_requirement: bool = True

    @property
    def title(self) -> str:
        """The chosen options, as they are typed."""
        return " ".join(f"{group}={choice.kind}" for group, choice in self.choices.items() if group != choice.kind)
