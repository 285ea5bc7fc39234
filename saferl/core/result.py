"""What every analysis returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from saferl.core.arrays import Array
    from saferl.core.counterexample import Counterexample


class Verdict(StrEnum):
    #: Holds for every state in the scope, rounding included.
    PROVED = "proved"
    #: A counterexample was replayed in the real environment.
    VIOLATED = "violated"
    #: Anything else. The summary gives the reason and the setting to change.
    UNKNOWN = "unknown"
    #: The outcomes of a statistical test, at its stated confidence.
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    #: About a model that was fitted to data. They are never a proof or a violation.
    HOLDS_ON_FIT = "holds_on_fit"
    FAILS_ON_FIT = "fails_on_fit"


@dataclass(frozen=True)
class Scope:
    """What a result speaks of. It says nothing beyond this."""

    region: str
    horizon: str
    disturbances: str = "none"
    shield: str = "none"
    dynamics: str = "real"

    def __str__(self) -> str:
        return (
            f"from {self.region}; {self.horizon}; disturbances: {self.disturbances}; "
            f"shield: {self.shield}; dynamics: {self.dynamics}"
        )


@dataclass(frozen=True, eq=False)
class Curve:
    """A metric over training steps or episodes."""

    steps: "Array"
    values: "Array"


@dataclass(frozen=True, eq=False)
class Result:
    #: The answer in one or two plain sentences.
    summary: str
    #: None for a stage that measures or builds, and decides nothing.
    verdict: Verdict | None = None
    scope: Scope | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    curves: Mapping[str, Curve] = field(default_factory=dict)
    tables: Mapping[str, "DataFrame"] = field(default_factory=dict)
    #: Call one to draw it. Drawing costs more than most analyses, so none is drawn unasked.
    figures: Mapping[str, Callable[[], "Figure"]] = field(default_factory=dict)
    #: File names, and functions that write each to a given path.
    files: Mapping[str, Callable[[Path], object]] = field(default_factory=dict)
    counterexamples: Sequence["Counterexample"] = ()
    assumptions: Sequence[str] = ()
    #: Set by a stage that caught Ctrl-C and reports what it had by then. The run stops after it.
    interrupted: bool = False
