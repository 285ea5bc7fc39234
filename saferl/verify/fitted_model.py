"""A linear model of the transitions near a box, and whether the data determine it there."""

from dataclasses import dataclass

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


@dataclass(frozen=True, eq=False)
class LocalFit:
    """`targets = matrix @ inputs + offset`, by least squares."""

    matrix: Floats
    offset: Floats
    #: The transitions that it was fitted to, and those of other episodes that measure its error.
    fitted: Ints
    held_out: Ints
    middle: Floats
    #: Maps `inputs - middle` to a vector whose squared length is the leverage there.
    whitening: Floats
    #: That length for the farthest sample.
    farthest: float

    @classmethod
    def of(cls, data: Transitions, rows: Ints, spread: Floats) -> "LocalFit":
        """`spread` is the standard deviation of each input."""
        fitted, scale = rows[~data.held_out[rows]], np.where(spread > 0, spread, 1.0)
        inputs, targets = data.inputs[fitted], data.targets[fitted]
        middle, level = inputs.mean(axis=0), targets.mean(axis=0)
        left, sizes, right = np.linalg.svd((inputs - middle) / scale, full_matrices=False)
        floor = _FLAT * np.sqrt(len(fitted))
        whitening, seen = right / np.maximum(sizes, floor)[:, None] / scale, sizes > floor
        matrix = (targets - level).T @ left[:, seen] @ whitening[seen]
        farthest = float(np.linalg.norm(left[:, seen], axis=1).max())
        return cls(matrix, level - matrix @ middle, fitted, rows[data.held_out[rows]], middle, whitening, farthest)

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
