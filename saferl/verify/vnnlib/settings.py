"""The keys of `verifier=vnnlib`."""

from dataclasses import dataclass
from typing import Literal

from saferl.verify.settings import check_limits


@dataclass(frozen=True)
class VnnlibSettings:
    #: A VNN-COMP instances.csv, or its folder.
    instances: str
    method: Literal["interval", "crown", "alpha"] = "crown"
    #: Seconds for the whole stage. Each instance also has the time-out on its line.
    timeout: float = 21_600.0

    def __post_init__(self) -> None:
        check_limits(None, self.timeout)
