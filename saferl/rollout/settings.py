"""The keys of the `disturbance` group."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from saferl.core.errors import require

#: One size for every component, one for each in order, or sizes by name with the rest at zero.
Size = float | tuple[float, ...] | dict[str, float]


@dataclass(frozen=True)
class Disturbance:
    """What perturbs the loop. A size is a half-width under `uniform`, and a standard deviation under `normal`."""

    #: Widens the model's start box about its centre by this factor. Starts are then uniform on the new box.
    start_scale: float = 1.0
    #: Replaces the start ranges of the named state variables.
    start: dict[str, tuple[float, float]] = field(default_factory=dict)
    #: Added to what the agent sees. Signals keep the true values.
    observation: Size = 0.0
    #: Continuous actions: noise, after which the action is clipped to its space. Discrete ones: the chance that
    #: the action is replaced by a uniformly random one.
    action: Size = 0.0
    #: Added to the model's state before every step.
    push: Size = 0.0
    distribution: Literal["uniform", "normal"] = "uniform"

    def __post_init__(self) -> None:
        for key in ("start_scale", "observation", "action", "push"):
            require(
                all(0 <= size < math.inf for size in sizes_in(getattr(self, key))),
                f"disturbance.{key} must be finite and not negative.",
            )
        for name, (low, high) in self.start.items():
            require(
                -math.inf < low <= high < math.inf,
                f"disturbance.start.{name} is empty or unbounded. Give [low, high], both finite, with low <= high.",
            )
        require(self.distribution in ("uniform", "normal"), "disturbance.distribution must be uniform or normal.")

    def __str__(self) -> str:
        parts = [f"start box times {self.start_scale:g}"] if self.start_scale != 1 else []
        parts += [f"{name} starts in [{low:g}, {high:g}]" for name, (low, high) in self.start.items()]
        labels = {"observation noise": self.observation, "action noise": self.action, "pushes": self.push}
        noises = [f"{label} {size}" for label, size in labels.items() if any(sizes_in(size))]
        return ", ".join([*parts, *noises]) + (f" ({self.distribution})" if noises else "") or "none"


def sizes_in(size: Size) -> Iterable[float]:
    if isinstance(size, dict):
        return size.values()
    return (size,) if isinstance(size, int | float) else size
