"""The keys under `monitor`."""

from dataclasses import dataclass

from saferl.core.errors import require
from saferl.core.ranges import at_least

MAX_EPISODES = 10_000_000


@dataclass(frozen=True)
class MonitorSettings:
    episodes: int = 100
    #: The most episodes whose traces are saved, violating ones first.
    max_traces: int = 200
    #: The most violating episodes that are run again in the real environment and saved as counterexamples.
    counterexamples: int = 3
    #: More agents to run on the same seeds and plot beside this one: "heuristic", "random" or files.
    compare: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        at_least(self, "monitor", 1, "episodes", "counterexamples")
        require(
            self.episodes <= MAX_EPISODES,
            f"monitor.episodes is limited to {MAX_EPISODES:,}, since each episode gets a row in episodes.csv. "
            "smc=fixed keeps no rows, and takes any smc.episodes.",
        )
        require(len(self.compare) <= 5, "monitor.compare takes at most 5 agents.")
        at_least(self, "monitor", 0, "max_traces")
