"""The keys under `monitor`."""

from dataclasses import dataclass

from saferl.core.errors import require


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
        require(self.episodes >= 1, "monitor.episodes must be at least 1.")
        require(len(self.compare) <= 5, "monitor.compare takes at most 5 agents.")
        require(self.max_traces >= 0, "monitor.max_traces must not be negative.")
        require(self.counterexamples >= 1, "monitor.counterexamples must be at least 1.")
