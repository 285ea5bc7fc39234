"""What a formula can tell apart in a finite model. Positions at which its signals agree share a label."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from saferl.core.arrays import Floats, Ints
from saferl.core.errors import SafeRLError, require
from saferl.finite.model import FiniteModel

#: Signals of the time limit, which is no part of a finite model.
CLOCK_SIGNALS = frozenset({"step", "truncated"})
MAX_LABELS = 1 << 22


@dataclass(frozen=True, eq=False)
class Labels:
    """A label is a mixed-radix number: the kind of the event, then each digit of the state that the formula reads."""

    signals: tuple[str, ...]
    #: Whether the model's events of that name leave play going.
    play_on: bool
    #: The signals of a step that the formula reads, and `terminated` last.
    names: tuple[str, ...]
    #: Shape (kinds, names + 1): their values, and whether play ends.
    kinds: Floats
    kind_of_event: Ints
    #: Shape (digits, 2): stride and radix.
    digits: Ints

    @classmethod
    def of(cls, model: FiniteModel, signals: Collection[str], *, play_on: bool) -> "Labels":
        for name in sorted(set(signals) - {*model.events, *model.state_signals, *CLOCK_SIGNALS}):
            raise SafeRLError(f"The signal '{name}' is no part of the environment's finite model. Use another.")
        names = (*(name for name in model.events if name in signals and name != "terminated"), "terminated")
        ends = (model.events["terminated"] != 0) & ~(model.play_on & play_on)
        rows = np.stack([*(model.events[name] for name in names), ends], axis=1)
        kinds, kind_of_event = np.unique(rows, axis=0, return_inverse=True)
        if kinds[:, -2].all():
            # Position 0 ends no episode, even if every step does.
            kinds = np.vstack([kinds, [*kinds[0, :-2], 0, 0]])
        read = [(digit.stride, digit.radix) for digit in model.digits if not digit.signals.keys().isdisjoint(signals)]
        labels = cls(
            tuple(sorted(signals)), play_on, names, kinds, kind_of_event, np.array(read, np.int64).reshape(-1, 2)
        )
        require(
            labels.count <= MAX_LABELS,
            f"The formula's signals have {labels.count:,} combinations of values, and the limit is {MAX_LABELS:,}. "
            "Let it read fewer parts of the state.",
        )
        return labels

    @property
    def count(self) -> int:
        return len(self.kinds) * math.prod(self.digits[:, 1].tolist())

    def examples(self) -> tuple[Ints, Ints]:
        """For each label in order, its kind and a state that has its digits."""
        kinds, *values = np.unravel_index(np.arange(self.count), (len(self.kinds), *self.digits[:, 1]))
        return kinds, sum((v * stride for v, stride in zip(values, self.digits[:, 0], strict=True)), 0 * kinds)

    def at_start(self, states: Ints) -> Ints:
        """A formula that reads position 0 reads no signal of a step, so any kind that does not terminate serves."""
        return self._join(np.full(len(states), self.kinds[:, -2].argmin()), states)

    def after_step(self, states: Ints, signals: Floats) -> Ints:
        """From the rows of `names`, as an environment reported them."""
        matches = (signals.T[:, None, :] == self.kinds[:, :-1]).all(axis=2)
        if not (known := matches.any(axis=1)).all():
            values = dict(zip(self.names, signals[:, known.argmin()].tolist(), strict=True))
            raise SafeRLError(f"The environment reported {values}, which its finite model rules out.")
        return self._join(matches.argmax(axis=1), states)

    def _join(self, labels: Ints, states: Ints) -> Ints:
        for stride, radix in self.digits.tolist():
            labels = labels * radix + states // stride % radix
        return labels
