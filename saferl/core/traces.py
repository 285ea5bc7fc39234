"""A batch of finite traces of unequal length."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.errors import SafeRLError, did_you_mean, require


@dataclass(frozen=True, eq=False)
class Traces:
    """Trace `i` has the positions `offsets[i]` to `offsets[i + 1] - 1` of every signal, its final state included."""

    signals: Mapping[str, Floats]
    offsets: Ints
    #: The index of each episode.
    episodes: Ints
    #: False where the record stops before the episode terminated or was truncated.
    finished: Bools
    #: The signals that describe the step that led to a position (action, reward, ...). They are NaN at position 0.
    step_signals: frozenset[str] = frozenset()

    @classmethod
    def from_episodes(
        cls, episodes: Sequence[Mapping[str, ArrayLike]], *, step_signals: Iterable[str] = (), finished: bool = True
    ) -> "Traces":
        """From one mapping of signal names to equally long sequences for each episode."""
        require(len(episodes) > 0 and len(episodes[0]) > 0, "Traces need at least one episode and one signal.")
        columns = [{name: np.asarray(values, np.float64) for name, values in one.items()} for one in episodes]
        for index, one in enumerate(columns):
            shapes = {values.shape for values in one.values()}
            require(
                one.keys() == columns[0].keys() and len(shapes) == 1 and all(len(s) == 1 and s[0] > 0 for s in shapes),
                f"Episode {index} needs the signals {', '.join(columns[0])}, as non-empty sequences of one length.",
            )
        lengths = [len(next(iter(one.values()))) for one in columns]
        return cls(
            {name: np.concatenate([one[name] for one in columns]) for name in columns[0]},
            offsets_of(np.array(lengths)),
            np.arange(len(columns)),
            np.full(len(columns), finished),
            frozenset(step_signals),
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Traces"]) -> "Traces":
        if len(parts) == 1:
            return parts[0]
        return cls(
            {name: np.concatenate([part.signals[name] for part in parts]) for name in parts[0].signals},
            offsets_of(np.concatenate([part.steps + 1 for part in parts])),
            np.concatenate([part.episodes for part in parts]),
            np.concatenate([part.finished for part in parts]),
            parts[0].step_signals,
        )

    def __len__(self) -> int:
        return len(self.episodes)

    def __getitem__(self, name: str) -> Floats:
        if name not in self.signals:
            raise SafeRLError(f"The traces have no signal '{name}'. {did_you_mean(name, self.signals)}")
        return self.signals[name]

    @property
    def steps(self) -> Ints:
        """The number of steps in each trace, which is its last position."""
        return np.diff(self.offsets) - 1

    @property
    def positions(self) -> Ints:
        """For every entry of a signal, its position in its own trace."""
        return np.arange(self.offsets[-1]) - np.repeat(self.offsets[:-1], self.steps + 1)

    def episode(self, index: int) -> dict[str, Floats]:
        """Views of the signals of the `index`-th trace of this batch."""
        span = slice(self.offsets[index], self.offsets[index + 1])
        return {name: values[span] for name, values in self.signals.items()}

    def select(self, indices: Ints | Sequence[int]) -> "Traces":
        """A copy of the traces at these places in the batch."""
        chosen = np.asarray(indices, np.int64)
        lengths = self.steps[chosen] + 1
        offsets = offsets_of(lengths)
        entries = np.arange(offsets[-1]) + np.repeat(self.offsets[chosen] - offsets[:-1], lengths)
        signals = {name: values[entries] for name, values in self.signals.items()}
        return Traces(signals, offsets, self.episodes[chosen], self.finished[chosen], self.step_signals)

    def final(self, name: str) -> Floats:
        """The signal at the last position of each trace."""
        return self[name][self.offsets[1:] - 1]

    def total(self, name: str) -> Floats:
        """The sum of a signal over each trace; for a step signal, over its steps."""
        values = self[name]
        if name in self.step_signals:
            values = values.copy()
            values[self.offsets[:-1]] = 0.0
        return np.add.reduceat(values, self.offsets[:-1])


def offsets_of(lengths: Ints) -> Ints:
    """Where each trace starts, and where the last ends, given the number of positions in each."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
