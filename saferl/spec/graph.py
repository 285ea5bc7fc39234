"""A parsed formula: a flat list of nodes, operands first, so that nothing needs recursion.

Nodes are named by references. Node `k` is `2 * k` and its negation `2 * k + 1`, so `ref ^ 1` negates. With negation,
AND and UNTIL express all the other operators: `F p` is `true U p`, `G p` is `!F !p`, and `X p` is `F[1,1] p`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from saferl.core.expr import Expr

TRUE = 0
FALSE = 1
#: The upper end of a window that has none. Far beyond any trace, and safe to add to in 64 bits.
UNBOUNDED = 1 << 60


class Kind(Enum):
    TRUE = auto()
    ATOM = auto()
    AND = auto()
    UNTIL = auto()
    #: An atom over totals that only the end of the episode decides. Its one operand says the same of running sums;
    #: it has none if the atom also reads signals at the current position.
    BUDGET = auto()


@dataclass(frozen=True, eq=False)
class Predicate:
    """A Python function as an atom. At each position it is called with the values of `signals`, in that order."""

    function: Callable[..., object]
    signals: Sequence[str]


@dataclass(frozen=True, eq=False)
class Atom:
    """A comparison. Its variables are signals, running totals and the results of Python predicates."""

    text: str
    #: 1 where the atom holds, else 0.
    condition: Expr
    #: Positive only where it holds, and negative only where it does not. Zero says nothing.
    margin: Expr
    #: True if it depends on a Python predicate, which no verifier can look into.
    is_python: bool


@dataclass(frozen=True, eq=False)
class Node:
    kind: Kind
    operands: tuple[int, ...] = ()
    low: int = 0
    high: int = 0
    atom: Atom | None = None
    #: Truth (0 or 1) and robustness, if the current position alone decides them.
    condition: Expr | None = None
    margin: Expr | None = None


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: Sequence[Node]
    root: int
    signals: frozenset[str]
    #: By the variable that holds each one's result.
    predicates: Mapping[str, Predicate]
    #: What is summed, by the variable that holds its sum up to and including the position.
    totals: Mapping[str, Expr]
    #: True if a budget is judged early because `cost` is never negative.
    assumes_cost: bool

    def operands(self, ref: int) -> tuple[int, ...]:
        """In negation normal form: a negated AND is an OR, and a negated UNTIL a release, of the negated operands."""
        return tuple(operand ^ (ref & 1) for operand in self.nodes[ref >> 1].operands)

    def reachable(self, roots: Iterable[int], stop: Callable[[Node], bool] = lambda node: False) -> list[int]:
        """The references in the negation normal form of `roots`, operands first, not looking below `stop`."""
        seen = set(roots)
        stack = list(seen)
        while stack:
            ref = stack.pop()
            if not stop(self.nodes[ref >> 1]):
                new = set(self.operands(ref)) - seen
                seen |= new
                stack += new
        return sorted(seen)
