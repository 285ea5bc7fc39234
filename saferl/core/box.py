"""An axis-aligned set of states."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from saferl.core.arrays import Bools, Floats


@dataclass(frozen=True, eq=False)
class Box:
    """Every point with `low <= point <= high`."""

    low: Floats
    high: Floats

    @classmethod
    def around(cls, center: Floats, radius: Floats | float) -> "Box":
        """Rounded outwards where the radius is not zero, so that it holds the exact box."""
        wide = np.asarray(radius) > 0
        return cls(
            np.where(wide, np.nextafter(center - radius, -np.inf), center),
            np.where(wide, np.nextafter(center + radius, np.inf), center),
        )

    @property
    def center(self) -> Floats:
        return (self.low + self.high) / 2

    @property
    def radius(self) -> Floats:
        return (self.high - self.low) / 2

    def contains(self, points: Floats) -> Bools:
        """For points of shape (n, dimensions)."""
        return np.asarray(np.all((self.low <= points) & (points <= self.high), axis=-1))

    def at(self, fractions: Floats) -> Floats:
        """The points that lie the given fractions of the way from `low` to `high`."""
        return np.clip(self.low + fractions * (self.high - self.low), self.low, self.high)

    def describe(self, names: Sequence[str]) -> str:
        return ", ".join(
            f"{name} = {low:.6g}" if low == high else f"{name} in [{low:.6g}, {high:.6g}]"
            for name, low, high in zip(names, self.low, self.high, strict=True)
        )
