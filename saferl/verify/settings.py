"""The keys of the verifiers that work on a white-box model."""

import math
from dataclasses import dataclass, field

from saferl.core.errors import require
from saferl.core.ranges import at_least, at_most


@dataclass(frozen=True)
class RegionSettings:
    """Where a verifier starts: the start box or, if `center` is given, the box of `radius` around it."""

    center: tuple[float, ...] | None = None
    #: One half-width for all state variables, or one for each.
    radius: float | tuple[float, ...] = 0.005

    def __post_init__(self) -> None:
        radii = (self.radius,) if isinstance(self.radius, int | float) else self.radius
        require(
            all(0 <= radius < math.inf for radius in radii),
            "verifier.radius must be finite and not negative: an empty region would make any proof vacuous.",
        )
        require(all(map(math.isfinite, self.center or ())), "verifier.center must hold finite numbers.")


@dataclass(frozen=True)
class MapSettings(RegionSettings):
    """A grid over two state variables. The others stay at the centre of the region."""

    #: By default the model's own choice.
    axes: tuple[str, str] | None = None
    #: Replaces the model's range for the named axes.
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    #: Points along each axis.
    resolution: int = 41

    def __post_init__(self) -> None:
        super().__post_init__()
        require(2 <= self.resolution <= 2001, "verifier.resolution must be between 2 and 2001.")
        require(self.axes is None or len(set(self.axes)) == 2, "verifier.axes needs two different state variables.")
        for name, (low, high) in self.ranges.items():
            require(-math.inf < low < high < math.inf, f"verifier.ranges.{name} must be [low, high] with low < high.")


@dataclass(frozen=True)
class SamplingSettings(MapSettings):
    #: Steps from each point; null runs whole episodes.
    horizon: int | None = 100
    #: Episodes from each point, if the agent or the disturbances are random.
    repeats: int = 8
    #: More agents to map beside this one: "heuristic", "random" or files.
    compare: tuple[str, ...] = ("heuristic",)
    timeout: float = 600.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_limits(self.horizon, self.timeout)
        require(self.repeats >= 1, "verifier.repeats must be at least 1.")
        at_most(self, "verifier", 50_000_000 // self.resolution**2, "repeats")


@dataclass(frozen=True)
class SmtSettings(MapSettings):
    horizon: int | None = 10
    #: Seconds for the whole stage.
    timeout: float = 120.0
    #: Boxes around sampled counterexamples. As many again stand at the safe samples nearest to them.
    boxes: int = 10
    #: Bound, split and fix stable neurons before Z3. Without it, only small networks finish.
    presolve: bool = True
    #: How often a box is halved before what remains of it goes to Z3.
    splits: int = 40
    #: Look for counterexamples by simulation. Without it they come from Z3 alone.
    falsify: bool = True
    #: Write each region's query, and each that Z3 was asked, as SMT-LIB.
    export: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_limits(self.horizon, self.timeout)
        require(
            self.horizon is not None,
            "verifier=smt decides a fixed number of steps. Set verifier.horizon, or use verifier=reach for all time.",
        )
        at_least(self, "verifier", 0, "boxes", "splits")


def check_limits(horizon: int | None, timeout: float) -> None:
    require(horizon is None or 1 <= horizon <= 100_000, "verifier.horizon must be between 1 and 100000 steps.")
    require(timeout > 0, "verifier.timeout must be a positive number of seconds.")
