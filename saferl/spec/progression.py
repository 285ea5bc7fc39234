"""Formula progression: from what is demanded before a position, and the atoms there, to what is demanded after it."""

from typing import TypeAlias

from saferl.core.errors import SafeRLError
from saferl.spec.graph import FALSE, TRUE, UNBOUNDED, Graph, Kind
from saferl.spec.obligations import BROKEN, MET, Demand, Obligation, both, either, only

#: For each subformula, what it demands of later positions if it is to hold at this one.
Unfolding: TypeAlias = dict[int, Demand]

_KEPT_UNFOLDINGS = 1024
_ADVANCE_WORK = 5


class Progression:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.refs = graph.reachable([graph.root, TRUE, FALSE])
        nodes = [graph.nodes[ref >> 1] for ref in self.refs]
        for node in nodes:
            if node.atom is not None and node.kind is Kind.BUDGET and not node.operands:
                raise SafeRLError(
                    f"'{node.atom.text}' compares a total of the whole episode with signals at each step, so it cannot "
                    "be followed step by step. Compare totals only with constants and other totals."
                )
        self.atoms = tuple(dict.fromkeys(node.atom for node in nodes if node.atom is not None))
        self._bits = {atom: bit for bit, atom in enumerate(self.atoms)}
        self.initial = only(Obligation(False, TRUE, graph.root, 0, 0))
        self._unfoldings: dict[tuple[int, int], Unfolding] = {}
        self._parts = [(ref, node, graph.operands(ref)) for ref, node in zip(self.refs, nodes, strict=True)]
        #: A count that grows roughly as the time spent does.
        self.work = 0

    def step(self, demand: Demand, true: int, false: int) -> Demand:
        """Atom i counts as holding if bit i of `true` is set, and its negation if that of `false` is."""
        now = self._unfold(true, false)
        self.work += _ADVANCE_WORK * sum(map(len, demand))
        return both(either(_advance(obligation, now) for obligation in clause) for clause in demand)

    def open_atom(self, demand: Demand, true: int, false: int) -> int:
        """An atom in neither `true` nor `false` on which the next demand may depend."""
        worst, best = self._unfold(true, false), self._unfold(~false, ~true)
        refs = [
            ref
            for obligation in sorted(frozenset().union(*demand))
            if _advance(obligation, worst) != _advance(obligation, best)
            for ref in (obligation.right, obligation.left)
        ]
        while True:
            ref = next(ref for ref in refs if worst[ref] != best[ref])
            node = self._graph.nodes[ref >> 1]
            if node.kind is Kind.ATOM and node.atom is not None:
                return self._bits[node.atom]
            refs = list(self._graph.operands(ref))

    def _unfold(self, true: int, false: int) -> Unfolding:
        if (cached := self._unfoldings.get((true, false))) is not None:
            return cached
        now: Unfolding = {}
        for ref, node, operands in self._parts:
            negated = bool(ref & 1)
            if node.kind is Kind.ATOM and node.atom is not None:
                now[ref] = MET if (false if negated else true) >> self._bits[node.atom] & 1 else BROKEN
            elif node.kind is Kind.UNTIL:
                now[ref] = _advance(Obligation(negated, operands[0], operands[1], node.low, node.high), now)
            else:
                now[ref] = (either if negated else both)(now[operand] for operand in operands)
        self.work += len(now) + _ADVANCE_WORK * sum(len(clause) for demand in now.values() for clause in demand)
        if len(self._unfoldings) >= _KEPT_UNFOLDINGS:
            self._unfoldings.clear()
        self._unfoldings[true, false] = now
        return now


def _advance(obligation: Obligation, now: Unfolding) -> Demand:
    """`l U r` is `r | (l & X(l U r))`, with the window one step nearer. Release is its dual."""
    weak, left, right, low, high = obligation
    if high == 0:
        return now[right]
    outer, inner = (both, either) if weak else (either, both)
    nearer = Obligation(weak, left, right, max(low - 1, 0), high if high == UNBOUNDED else high - 1)
    later = inner([now[left], only(nearer)])
    return later if low else outer([now[right], later])
