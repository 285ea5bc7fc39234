"""The quantities that a formula bounds, found in its atoms."""

from dataclasses import dataclass, field

from saferl.core.expr import Expr, Op, var, variables
from saferl.spec.graph import Atom, Graph


@dataclass(eq=False)
class Quantity:
    label: str
    value: Expr
    #: The constants that the formula compares it with.
    bounds: set[float] = field(default_factory=set)


def quantities(graph: Graph) -> list[Quantity]:
    """First those that have a bound, then the other signals that the formula reads."""
    found: dict[str, Quantity] = {}
    covered: set[str] = set()
    for ref in graph.reachable([graph.root]):
        atom = graph.nodes[ref >> 1].atom
        if atom is not None and (quantity := _bounded(atom, graph)) is not None:
            found.setdefault(quantity.label, quantity).bounds |= quantity.bounds
            names = variables(quantity.value)
            covered |= names | variables(*(graph.totals[name] for name in names & graph.totals.keys()))
    return [*found.values(), *(Quantity(name, var(name)) for name in sorted(graph.signals - covered))]


def _bounded(atom: Atom, graph: Graph) -> Quantity | None:
    if len(atom.condition.args) != 2:
        return None
    value, other = sorted(atom.condition.args, key=lambda side: side.op is Op.CONST)
    if other.op is not Op.CONST:
        return Quantity(f"margin of {atom.text}", atom.margin, {0.0})
    inner, bounds = value, {other.value}
    if inner.op is Op.ABS:
        inner, bounds = inner.args[0], {-other.value, other.value}
    if inner.op in (Op.ADD, Op.SUB) and inner.args[1].op is Op.CONST:
        shift = inner.args[1].value if inner.op is Op.SUB else -inner.args[1].value
        inner, bounds = inner.args[0], {bound + shift for bound in bounds}
    if inner.name in graph.signals:
        return Quantity(inner.name, inner, bounds)
    return Quantity(atom.text, value, {other.value})
