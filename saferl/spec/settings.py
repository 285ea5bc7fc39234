"""The keys of the `spec` group."""

import re
from dataclasses import dataclass, field

from saferl.core.errors import require


@dataclass(frozen=True)
class SpecSettings:
    #: The requirement that every stage works on.
    formula: str
    #: Named constants, for `formula` and `extra` alike.
    params: dict[str, float] = field(default_factory=dict)
    #: More formulas to monitor, by name.
    extra: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in self.extra:
            # The name becomes part of metric keys and column names.
            require(
                re.fullmatch(r"\w[\w-]{0,63}", name) is not None,
                f"spec.extra: the name '{name}' must be at most 64 letters, digits, underscores and hyphens.",
            )
