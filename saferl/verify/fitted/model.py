"""A linear model of the transitions near a box, and whether the data determine it there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.box import Box
from saferl.risk.labels import Labels

_FEWEST_A_COEFFICIENT = 5
_FEWEST_HELD_OUT = 20
_FEWEST_EPISODES = 3
#: A box may reach this many times as far from the samples' middle as the farthest sample, in the samples' own metric.
_MAX_REACH = 2.0
#: A direction in which the samples spread less than this, in standard deviations, counts as unseen.
_FLAT = 1e-7
#: Leaves room for a state that is typed with a few digits.
OFF_RELATION = 1e-3


@dataclass(frozen=True, eq=False)
class Transitions:
    """One row a transition. The first columns of `inputs` are the coordinates of boxes; any others are the action."""

    inputs: Floats
    targets: Floats
    episode: Ints
    held_out: Bools
    #: The position that each starts from, among those of all traces.
    entries: Ints
    coordinates: int

    @classmethod
    def of(cls, labels: Labels, states: Floats, targets: Floats, ahead: int, actions: Floats | None) -> "Transitions":
        """The arrays have one row for each position. `actions` are those that led there."""
        traces = labels.traces
        entries = np.flatnonzero(traces.positions + ahead <= np.repeat(traces.steps, traces.steps + 1))
        inputs = states[entries] if actions is None else np.hstack([states[entries], actions[entries + 1]])
        episode, held_out = labels.episode[entries], labels.held_out[entries]
        return cls(inputs, targets[entries + ahead], episode, held_out, entries, states.shape[1])

    @property
    def states(self) -> Floats:
        return self.inputs[:, : self.coordinates]

    @cached_property
    def spread(self) -> Floats:
        """The standard deviation of each input. It is exactly 0 for a constant one, whatever the rounding."""
        return np.where(np.ptp(self.inputs, axis=0) > 0, self.inputs.std(axis=0), 0.0)

    @cached_property
    def scale(self) -> Floats:
        return np.where(self.spread > 0, self.spread, 1.0)

    @cached_property
    def relations(self) -> Floats:
        """Orthonormal rows, over `inputs / scale`: linear functions of the state that are the same in every record.

        A lidar that sees one object has one, since each reading is shared out between the two neighbouring bins.
        """
        varying = np.flatnonzero(self.spread[: self.coordinates])
        standard = (self.states[:, varying] - self.states[:, varying].mean(axis=0)) / self.scale[varying]
        _, sizes, right = np.linalg.svd(standard, full_matrices=False)
        flat = right[sizes <= _FLAT * np.sqrt(len(standard))]
        return np.asarray(flat @ np.eye(len(self.scale))[varying])

    @property
    def state_relations(self) -> Floats:
        """The same functions, over the state in its own units."""
        return np.asarray((self.relations / self.scale)[:, : self.coordinates])

    def obeys_relations(self, state: Floats) -> bool:
        return bool(np.all(np.abs(self.state_relations @ (state - self.states[0])) <= OFF_RELATION))

    @cached_property
    def influence(self) -> Floats:
        """How much each coordinate moves the targets over all episodes. Those that matter most decide what is near."""
        if self.held_out.all():
            return 1 / self.scale[: self.coordinates]
        matrix, sizes = LocalFit.of(self, np.arange(len(self.inputs))).matrix, self.targets.std(axis=0)
        weights: Floats = np.linalg.norm(matrix / np.where(sizes > 0, sizes, 1.0)[:, None], axis=0)
        return weights[: self.coordinates]


@dataclass(frozen=True, eq=False)
class LocalFit:
    """`targets = matrix @ inputs + offset`, by least squares."""

    matrix: Floats
    offset: Floats
    #: The nearby transitions of held-out episodes, which measure its error.
    held_out: Ints
    middle: Floats
    #: Maps `inputs - middle` to a vector whose squared length is the leverage, for inputs that obey the relations.
    whitening: Floats
    #: That length for the farthest sample.
    farthest: float

    @classmethod
    def of(cls, data: Transitions, rows: Ints) -> "LocalFit":
        fitted, scale = rows[~data.held_out[rows]], data.scale
        inputs, targets = data.inputs[fitted], data.targets[fitted]
        middle, level = inputs.mean(axis=0), targets.mean(axis=0)
        left, sizes, right = np.linalg.svd((inputs - middle) / scale, full_matrices=False)
        floor = _FLAT * np.sqrt(len(fitted))
        whitening, seen = right / np.maximum(sizes, floor)[:, None] / scale, sizes > floor
        matrix = (targets - level).T @ left[:, seen] @ whitening[seen]
        farthest = float(np.linalg.norm(left[:, seen], axis=1).max())
        within = whitening - (whitening * scale) @ data.relations.T @ data.relations / scale
        held_out = rows[data.held_out[rows]]
        return cls(matrix, level - matrix @ middle, held_out, middle, within, farthest)

    def __call__(self, inputs: Floats) -> Floats:
        return inputs @ self.matrix.T + self.offset

    def covers(self, box: Box) -> bool:
        """False if the box of inputs extends along a direction that the samples lack, or far beyond them."""
        edges = self.whitening * box.radius
        # Two upper bounds on the length of `edges @ s` for s in [-1, 1]^n.
        corner = min(np.linalg.norm(edges, axis=0).sum(), np.linalg.norm(edges, 2) * np.sqrt(np.sum(box.radius > 0)))
        reach = np.linalg.norm(self.whitening @ (box.center - self.middle)) + corner
        return bool(reach <= min(1.0, _MAX_REACH * self.farthest))


def too_few(data: Transitions, rows: Ints) -> str | None:
    """Why these transitions cannot both give a fit and measure its error."""
    held = data.held_out[rows]
    for part, needed, use in (
        (rows[~held], _FEWEST_A_COEFFICIENT * (data.inputs.shape[1] + 1), "fit"),
        (rows[held], _FEWEST_HELD_OUT, "measure the error"),
    ):
        episodes = len(np.unique(data.episode[part]))
        if len(part) < needed or episodes < _FEWEST_EPISODES:
            return (
                f"{len(part)} transitions from {episodes} episodes are too few to {use}, which takes {needed} from "
                f"{_FEWEST_EPISODES}: raise risk.episodes or verifier.samples"
            )
    return None
