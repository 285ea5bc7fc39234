"""The keys of `verifier=exact`."""

from dataclasses import dataclass
from typing import Literal

from saferl.core.errors import require
from saferl.verify.settings import check_limits


@dataclass(frozen=True)
class ExactSettings:
    #: A number of steps, `episode` for up to the time limit, or null for all time without it.
    horizon: int | Literal["episode"] | None = "episode"
    #: Seconds for the whole stage.
    timeout: float = 600.0
    #: A chain whose estimated size is larger is refused.
    memory_gb: float = 8.0
    #: Write the chain as model.drn, which Storm reads.
    export: bool = False

    def __post_init__(self) -> None:
        check_limits(None if self.horizon == "episode" else self.horizon, self.timeout)
        require(self.memory_gb > 0, "verifier.memory_gb must be positive.")
