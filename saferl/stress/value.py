"""Policy-value verification: where on a section of the state space an adversary's learned value meets a condition."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np

from saferl.bounds import affine
from saferl.bounds.affine import Affine
from saferl.bounds.crown import Crown
from saferl.core.arrays import Floats, Ints
from saferl.core.box import Box
from saferl.core.errors import did_you_mean, require
from saferl.stress.adversary import NetworkAdversary, scaled
from saferl.stress.settings import ValueSettings

OUTCOMES = ("proved", "violated", "unknown")
_CELLS_A_PASS = 8192


@dataclass(frozen=True, eq=False)
class Section:
    """The inputs `origin + point @ basis`, for every point of the box."""

    names: tuple[str, ...]
    box: Box
    origin: Floats
    basis: Floats


@dataclass(frozen=True, eq=False)
class Regions:
    """Cells that tile the section, as shares of its sides, each with an index into `OUTCOMES`."""

    section: Section
    low: Floats
    high: Floats
    outcomes: Ints

    @property
    def shares(self) -> dict[str, float]:
        volumes = np.bincount(self.outcomes, np.prod(self.high - self.low, axis=1), len(OUTCOMES))
        return dict(zip(OUTCOMES, volumes.tolist(), strict=True))


class ValueNetwork:
    """The actor fed into every critic, and the critics' `mean`, or their `spread`: the largest minus the smallest."""

    def __init__(self, adversary: NetworkAdversary, statistic: str = "mean", device: str = "cpu") -> None:
        require(statistic == "mean" or len(adversary.critics) > 1, "A spread needs stress.num_q of at least 2.")
        self.adversary, self.statistic = adversary, statistic
        self._actor = Crown(adversary.actor, device=device)
        self._critics = [Crown(critic, device=device) for critic in adversary.critics]

    def __call__(self, inputs: Floats) -> Floats:
        values = self.adversary.values(inputs)
        return np.asarray(values.mean(axis=1) if self.statistic == "mean" else np.ptp(values, axis=1))

    def bounds(self, section: Section, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """On each cell of shape (cells, axes), with the float32 networks' rounding. NaN where there is no bound."""
        inputs = self._inputs(section, low, high)
        actions = self._actor.enclose(inputs, np.eye(self.adversary.limits.shape[1]))
        both = affine.stack([*inputs.rows(), *actions.rows()], low.shape[1], len(low))
        unit = affine.constant(self.adversary.unit)
        values = [affine.multiply(critic.enclose(both, np.eye(1))[0], unit) for critic in self._critics]
        if self.statistic == "mean":
            mean = affine.multiply(reduce(affine.add, values), affine.constant(1 / len(values)))
            # The reciprocal is rounded, and another order of summation rounds otherwise.
            margin = 1e-12 * sum(value.magnitude for value in values)
            return mean.low - margin, mean.high + margin
        gaps = [affine.subtract(one, other) for one, other in combinations(values, 2)]
        lowest = np.max([np.maximum(np.maximum(gap.low, -gap.high), 0) for gap in gaps], axis=0)
        return lowest, np.max([np.maximum(gap.high, -gap.low) for gap in gaps], axis=0)

    def _inputs(self, section: Section, low: Floats, high: Floats) -> Affine:
        own = self.adversary.low, self.adversary.high
        gain = 2 / (own[1] - own[0])
        center = scaled(section.origin + (low + high) / 2 @ section.basis, *own)
        generators = (section.basis * gain)[:, :, None] * ((high - low) / 2).T[:, None, :]
        terms = np.abs(section.origin) + np.maximum(-low, high) @ np.abs(section.basis) + np.abs(own).sum(axis=0)
        return affine.to_float32(affine.linear_form(center.T, generators, 0.0, terms=(terms * gain).T))


def check_section(inputs: Sequence[str], settings: ValueSettings) -> None:
    aligned = [name for name in settings.axes if name not in settings.directions]
    for name in (*aligned, *settings.fixed, *(name for parts in settings.directions.values() for name in parts)):
        require(name in inputs, f"stress.value: the adversary has no input '{name}'. {did_you_mean(name, inputs)}")
    for name in settings.fixed:
        require(name not in (aligned if settings.axes else inputs[:2]), f"stress.value: '{name}' is fixed and an axis.")


def make_section(adversary: NetworkAdversary, settings: ValueSettings) -> Section:
    inputs = adversary.inputs
    check_section(inputs, settings)
    axes = settings.axes or dict(zip(inputs[:2], zip(adversary.low, adversary.high, strict=True), strict=False))
    usual = dict(zip(inputs, (adversary.low + adversary.high) / 2, strict=True)) | {"step": 0.0}
    origin = usual | dict.fromkeys(axes.keys() - settings.directions.keys(), 0.0) | settings.fixed
    basis = [[settings.directions.get(axis, {axis: 1.0}).get(name, 0.0) for name in inputs] for axis in axes]
    ends = np.array(list(axes.values()), np.float64)
    return Section(
        tuple(axes), Box(ends[:, 0], ends[:, 1]), np.array([origin[name] for name in inputs]), np.array(basis)
    )


def verify_value(network: ValueNetwork, section: Section, settings: ValueSettings) -> Regions:
    """Halves each undecided cell across its longest side, down to the tolerance or until `max_cells` are bounded."""
    low, sides = np.zeros((1, len(section.names))), np.ones(len(section.names))
    parts, bounded = [], 0
    while len(low):
        chunks = np.array_split(low, -(-len(low) // _CELLS_A_PASS))
        outcomes = np.concatenate([_decide(network, section, chunk, sides, settings) for chunk in chunks])
        bounded += len(low)
        split = outcomes == OUTCOMES.index("unknown")
        split &= sides.max() > settings.tolerance and bounded + 2 * split.sum() <= settings.max_cells
        parts.append((low[~split], low[~split] + sides, outcomes[~split]))
        across = np.arange(len(sides)) == sides.argmax()
        sides = np.where(across, sides / 2, sides)
        low = np.concatenate([low[split], low[split] + across * sides])
    return Regions(section, *(np.concatenate(column) for column in zip(*parts, strict=True)))


def _decide(network: ValueNetwork, section: Section, low: Floats, sides: Floats, settings: ValueSettings) -> Ints:
    lowest, highest = network.bounds(section, section.box.at(low), section.box.at(low + sides))
    least, most = settings.bounds
    return np.select([(least <= lowest) & (highest <= most), (highest < least) | (lowest > most)], [0, 1], 2)
