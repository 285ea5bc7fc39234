"""Checks that the numbers in a settings dataclass lie in their ranges. `group` is what a user types before a key."""

import math
from collections.abc import Iterable

from saferl.core.errors import require


def at_least(settings: object, group: str, least: float, *keys: str) -> None:
    for key in keys:
        for value in _numbers(settings, key):
            require(value >= least, f"{group}.{key} must be at least {least:g}.")
            require(value < math.inf, f"{group}.{key} must be finite.")


def at_most(settings: object, group: str, most: int, *keys: str) -> None:
    """For what takes memory. docs/limits.md lists these."""
    for key in keys:
        for value in _numbers(settings, key):
            require(value <= most, f"{group}.{key} is {value:,}, but the limit is {most:,}.")


def between(settings: object, group: str, low: float, high: float, *keys: str) -> None:
    for key in keys:
        for value in _numbers(settings, key):
            require(low <= value <= high, f"{group}.{key} must be from {low:g} to {high:g}.")


def _numbers(settings: object, key: str) -> Iterable[float]:
    """A key holds one number, one for each component, or None."""
    value = getattr(settings, key)
    return () if value is None else value if isinstance(value, tuple | list) else (value,)
