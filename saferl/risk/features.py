"""Features: numbers computed from the signals of one position."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from saferl.core import ops
from saferl.core.arrays import Floats
from saferl.core.errors import SafeRLError, require
from saferl.core.expr import Expr, var, variables
from saferl.core.program import Program
from saferl.risk.settings import MAX_FEATURES
from saferl.spec.formula import Formula
from saferl.spec.graph import Kind
from saferl.spec.parser import parse

PROXIMITY = "hazard_proximity"
LIDAR = "hazards_lidar"
_TOP = re.compile(r"\s*top(\d{1,3})\s*\(\s*([\w.]+)\s*\)\s*")
# In Safety-Gymnasium obs[3] is the forward speed, and the lidar's bins run anticlockwise from straight ahead.
_APPROACH = f"obs[3] * (max({LIDAR}[0], {LIDAR}[15]) - max({LIDAR}[7], {LIDAR}[8]))"
_LIDAR_FEATURES = (PROXIMITY, f"top3({LIDAR})", "speed", _APPROACH)


@dataclass(frozen=True, eq=False)
class Features:
    """Each text is arithmetic as in a formula, or `topK(NAME)`: the mean of the K highest signals `NAME[i]`."""

    texts: tuple[str, ...]
    #: The names that the texts may use.
    known: tuple[str, ...]

    @classmethod
    def of(cls, texts: Sequence[str], known: Collection[str], key: str) -> "Features":
        """`key` is the setting that the texts come from."""
        try:
            return cls(tuple(texts), cls(tuple(texts), tuple(known)).signals)
        except SafeRLError as error:
            raise SafeRLError(f"{key} takes arithmetic over the signals of a state. {error}") from error

    @cached_property
    def expressions(self) -> list[Expr]:
        return [_expression(text, self.known) for text in self.texts]

    @cached_property
    def signals(self) -> tuple[str, ...]:
        return tuple(sorted(variables(*self.expressions)))

    @cached_property
    def program(self) -> Program:
        return Program(self.signals, self.expressions)

    def __call__(self, signals: Mapping[str, Floats]) -> Floats:
        """Shape (positions, features)."""
        return self.program(np.array([signals[name] for name in self.signals])).T

    def __reduce__(self) -> tuple[type, tuple[tuple[str, ...], tuple[str, ...]]]:
        return Features, (self.texts, self.known)


def default_feature(known: Sequence[str], formula: Formula) -> str:
    if PROXIMITY in known:
        return PROXIMITY
    candidates = [*sorted(formula.signals.intersection(known)), *known]
    require(bool(candidates), "There is no signal of the state to estimate a risk from.")
    return candidates[0]


def default_features(known: Sequence[str]) -> Sequence[str]:
    if {PROXIMITY, "speed", "obs[3]", *(f"{LIDAR}[{index}]" for index in range(16))}.issubset(known):
        return _LIDAR_FEATURES
    names = [name for name in known if re.match(r"obs\b", name)] or known
    require(
        1 <= len(names) <= MAX_FEATURES,
        f"The state has {len(names)} components, and a risk model takes 1 to {MAX_FEATURES} features. "
        'Choose some, as in risk=logistic \'risk.features=["obs[0]","abs(obs[1])"]\'.',
    )
    return names


def _expression(text: str, known: Sequence[str]) -> Expr:
    if text in known:
        return var(text)
    if match := _TOP.fullmatch(text):
        count, name = int(match[1]), match[2]
        values = [var(one) for one in known if re.fullmatch(rf"{re.escape(name)}\[\d+\]", one)]
        require(
            1 <= count <= len(values) <= 256, f"'{text}' needs {count} to 256 signals {name}[i], not {len(values)}."
        )
        return _top_mean(values, count)
    graph = parse(f"({text}) >= 0", signals=known).graph
    node = graph.nodes[graph.root >> 1]
    if node.kind is not Kind.ATOM or node.atom is None or graph.totals or not graph.signals:
        raise SafeRLError(f"'{text}' is no number that depends on the state alone.")
    return -node.atom.margin if graph.root & 1 else node.atom.margin


def _top_mean(values: list[Expr], count: int) -> Expr:
    """Passes of a bubble sort. Minima and maxima are monotone, so intervals pass through them without loss."""
    highest = []
    for _ in range(count):
        best, rest = values[0], []
        for value in values[1:]:
            rest.append(ops.minimum(best, value))
            best = ops.maximum(best, value)
        highest.append(best)
        values = rest
    return sum(highest[1:], highest[0]) / count
