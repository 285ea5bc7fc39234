"""Builds the graph of a formula. Equal subformulas become one node, and nothing is simplified.

Rewriting `p & !p` or `X false` to `false` would keep the truth, but move the step at which it becomes certain.
"""

import math
import operator
from collections.abc import Hashable, Iterable
from functools import reduce

from saferl.core import ops
from saferl.core.expr import Expr, Op, as_expr, nodes_in_order, var, variables
from saferl.core.program import Program
from saferl.spec.graph import FALSE, TRUE, UNBOUNDED, Atom, Graph, Kind, Node, Predicate

COST = "cost"
COMPARISONS = {Op.LT: operator.lt, Op.LE: operator.le, Op.EQ: operator.eq}
_NEVER_NEGATIVE = (Op.ABS, Op.SQUARE, Op.SQRT, Op.EXP, Op.LT, Op.LE, Op.EQ, Op.NOT)


class Builder:
    def __init__(self) -> None:
        self.signals: set[str] = set()
        self.predicates: dict[str, Predicate] = {}
        self.totals: dict[str, Expr] = {}
        self._nodes = [Node(Kind.TRUE, condition=as_expr(1.0), margin=as_expr(math.inf))]
        self._refs: dict[Hashable, int] = {}
        self._atoms: dict[Hashable, Atom] = {}
        self._total_names: dict[Hashable, str] = {}
        self._assumes_cost = False

    def graph(self, root: int) -> Graph:
        return Graph(self._nodes, root, frozenset(self.signals), self.predicates, self.totals, self._assumes_cost)

    def condition(self, ref: int) -> Expr | None:
        """The subformula as 0 or 1, or None if it looks beyond the current position."""
        condition = self._nodes[ref >> 1].condition
        return ~condition if condition is not None and ref & 1 else condition

    def all_of(self, refs: Iterable[int]) -> int:
        operands = tuple(refs)
        if len(operands) == 1:
            return operands[0]
        conditions = [condition for ref in operands if (condition := self.condition(ref)) is not None]
        if len(conditions) < len(operands):
            return self._add(Node(Kind.AND, operands))
        margins = [-m if ref & 1 else m for ref in operands if (m := self._nodes[ref >> 1].margin) is not None]
        return self._add(
            Node(Kind.AND, operands, condition=reduce(ops.minimum, conditions), margin=reduce(ops.minimum, margins))
        )

    def any_of(self, refs: Iterable[int]) -> int:
        return self.all_of(ref ^ 1 for ref in refs) ^ 1

    def until(self, left: int, right: int, low: int = 0, high: int = UNBOUNDED) -> int:
        return self._add(Node(Kind.UNTIL, (left, right), low, high))

    def always(self, ref: int, low: int = 0, high: int = UNBOUNDED) -> int:
        return self.until(TRUE, ref ^ 1, low, high) ^ 1

    def total(self, summand: Expr) -> Expr:
        name = self._total_names.setdefault(structure(summand), f"total({len(self.totals)})")
        self.totals.setdefault(name, summand)
        return var(name)

    def nonzero(self, value: Expr, text: str) -> int:
        """A number as a formula. A flag has no distance to being otherwise, so its robustness is 1 or -1."""
        if value.op is Op.CONST:
            return TRUE if value.value else FALSE
        condition = value != 0.0
        return self._atom(condition, ops.where(condition, 1.0, -1.0), text)

    def compare(self, op: Op, left: Expr, right: Expr, text: str) -> int:
        """`op` is LT, LE or EQ."""
        if left.op is Op.CONST and right.op is Op.CONST:
            return TRUE if COMPARISONS[op](left.value, right.value) else FALSE
        condition = Expr(op, left, right)
        if op is Op.EQ:
            return self._atom(condition, -abs(left - right), text)
        # A sum that never falls is under a limit at the end exactly if it is so throughout.
        if right.op is Op.CONST and self._never_falls(left):
            return self.always(self._atom(condition, right - left, text, running=True))
        if left.op is Op.CONST and self._never_falls(right):
            return self.until(TRUE, self._atom(condition, right - left, text, running=True))
        return self._atom(condition, right - left, text)

    def _atom(self, condition: Expr, margin: Expr, text: str, *, running: bool = False) -> int:
        names = variables(condition)
        summed = variables(*(self.totals[name] for name in names & self.totals.keys()))
        is_python = not (names | summed).isdisjoint(self.predicates)
        atom = self._atoms.setdefault(structure(condition, margin), Atom(text, condition, margin, is_python))
        now = self._add(Node(Kind.ATOM, atom=atom, condition=condition, margin=margin))
        if running or names.isdisjoint(self.totals):
            return now
        if not names <= self.totals.keys():
            return self._add(Node(Kind.BUDGET, atom=atom))
        at_last_position = self.always(self.any_of([self.until(TRUE, TRUE, 1, 1), now]))
        return self._add(Node(Kind.BUDGET, (at_last_position,), atom=atom))

    def _never_falls(self, value: Expr) -> bool:
        if value.name not in self.totals:
            return False
        if _never_negative(self.totals[value.name], trust_cost=False):
            return True
        by_cost = _never_negative(self.totals[value.name], trust_cost=True)
        self._assumes_cost |= by_cost
        return by_cost

    def _add(self, node: Node) -> int:
        key = (node.kind, node.operands, node.low, node.high, node.atom)
        if key not in self._refs:
            self._refs[key] = 2 * len(self._nodes)
            self._nodes.append(node)
        return self._refs[key]


def structure(*roots: Expr) -> Hashable:
    """Equal for expressions that are written alike."""
    program = Program(sorted(variables(*roots)), roots)
    return program.inputs, program.instructions, program.outputs


def _never_negative(root: Expr, *, trust_cost: bool) -> bool:
    """By construction, whatever the signals are."""
    known: set[int] = set()
    for node in nodes_in_order([root]):
        args = [id(arg) in known for arg in node.args]
        if (
            node.op in _NEVER_NEGATIVE
            or (node.op is Op.CONST and node.value >= 0)
            or (node.op is Op.VAR and node.name == COST and trust_cost)
            or (node.op in (Op.ADD, Op.MUL, Op.MIN) and all(args))
            or (node.op is Op.MAX and any(args))
            or (node.op is Op.DIV and args[0] and node.args[1].value > 0)
        ):
            known.add(id(node))
    return id(root) in known
