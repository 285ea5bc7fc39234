"""The keys of `env=logs`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class LogsSettings:
    #: A CSV or Parquet file with a row for each position of each episode, or the folder of an earlier run.
    path: str
    #: The column that tells episodes apart.
    episode: str = "episode"
    #: The column that orders an episode's rows. By default one with a usual name, or else the order in the file.
    time: str | None = None
    #: The column that holds the cost.
    cost_key: str = "cost"
    #: The decimal mark, for files whose numbers do not show it.
    decimal: Literal["point", "comma"] | None = None
    #: Whether every episode is recorded to its end. By default the columns terminated, truncated and done tell.
    finished: bool | None = None
