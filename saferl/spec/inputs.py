"""What a formula's atoms read from traces: signals, the results of predicates, and totals. NaN is refused here."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from saferl.core import ops
from saferl.core.arrays import Floats
from saferl.core.errors import SafeRLError
from saferl.core.expr import Expr, Op, as_expr, nodes_in_order, substitute, var, variables
from saferl.core.program import Program
from saferl.core.traces import Traces
from saferl.spec.builder import COST
from saferl.spec.graph import Graph, Kind
from saferl.spec.windows import accumulate

#: A variable that falls by one from each entry of the traces to the next, and ends at 2.
COUNTDOWN = "(countdown)"


def on_whole_totals(graph: Graph, value: Expr) -> Expr:
    """`value` with each running sum replaced by the sum over the whole trace."""
    return substitute([value], {name: var(f"whole {name}") for name in graph.totals})[0]


def nan_probe(roots: Sequence[Expr]) -> Expr:
    """NaN wherever a root is, or anything that is compared within one: the comparison would quietly be false."""
    comparisons = (Op.LT, Op.LE, Op.EQ)
    compared = [arg for node in nodes_in_order(roots) if node.op in comparisons for arg in node.args]
    suspects = [node for node in (*roots, *compared) if node.op not in (*comparisons, Op.NOT, Op.CONST)]
    return reduce(ops.maximum, suspects) if suspects else as_expr(0.0)


def fault(graph: Graph, values: Mapping[str, float]) -> str | None:
    """What is wrong with the signals at one position, if anything."""
    for name in sorted(graph.signals):
        if values[name] != values[name]:
            return f"the signal '{name}' is NaN or absent, so the formula has no truth value."
    if graph.assumes_cost and values[COST] < 0:
        return f"cost is {values[COST]:g}, but a budget takes it to be never negative. Give it another name."
    return None


def arithmetic_fault(graph: Graph, values: Mapping[str, float]) -> str:
    shown = ", ".join(f"{name} = {values[name]:g}" for name in sorted(graph.signals)[:8])
    return f"the formula's arithmetic gives NaN ({shown}). Guard against 0/0, inf - inf, and sqrt or log below 0."


class Reader:
    """Computes `outputs` at every entry of traces. At positions before the first evaluated one they mean nothing."""

    def __init__(self, graph: Graph, outputs: Sequence[Expr]) -> None:
        self._graph = graph
        self._signals = sorted(graph.signals)
        read = [*self._signals, *graph.predicates]
        self._summands = Program(read, list(graph.totals.values()))
        checked = [*graph.totals.values(), *(var(name) for p in graph.predicates.values() for name in p.signals)]
        for ref in graph.reachable([graph.root], stop=lambda node: node.kind is Kind.BUDGET):
            if (node := graph.nodes[ref >> 1]).atom is not None:
                condition = node.atom.condition
                checked.append(on_whole_totals(graph, condition) if node.kind is Kind.BUDGET else condition)
        if graph.assumes_cost:
            checked.append(ops.where(var(COST) < 0.0, np.nan, 0.0))
        self._timed = COUNTDOWN in variables(*outputs)
        names = [*read, *graph.totals, *(f"whole {name}" for name in graph.totals), *[COUNTDOWN] * self._timed]
        self._program = Program(names, [*outputs, nan_probe(checked)])

    def __call__(self, traces: Traces, first: int) -> Floats:
        """Shape (outputs, entries)."""
        table = self._table(traces, first)
        out = self._program(table)
        if first:
            out[-1, traces.offsets[:-1]] = 0.0
        if np.isnan(out[-1].max()):
            raise self._explain(traces, first, table, out[-1])
        return out[:-1]

    def _table(self, traces: Traces, first: int) -> Floats:
        entries = int(traces.offsets[-1])
        table = np.empty((len(self._program.inputs), entries))
        for row, name in enumerate(self._signals):
            table[row] = traces[name]
        for row, predicate in enumerate(self._graph.predicates.values(), len(self._signals)):
            arguments = table[[self._signals.index(name) for name in predicate.signals]].T
            wanted = (traces.positions >= first) & ~np.isnan(arguments).any(axis=1)
            table[row] = 0.0
            table[row, wanted] = [bool(predicate.function(*values)) for values in arguments[wanted].tolist()]
        if totals := len(self._graph.totals):
            read = len(self._summands.inputs)
            for row, summand in enumerate(self._summands(table[:read]), read):
                accumulate(summand, traces.offsets, first, table[row], table[row + totals])
        if self._timed:
            table[-1] = np.arange(entries + 1, 1, -1, dtype=np.float64)
        return table

    def _explain(self, traces: Traces, first: int, table: Floats, probe: Floats) -> SafeRLError:
        # A NaN spreads over a whole total, so the place to name is that of its source.
        read = table[: len(self._summands.inputs)]
        negative = traces[COST] < 0 if self._graph.assumes_cost else False
        sources = (np.isnan(read).any(axis=0) | negative, np.isnan(self._summands(read)).any(axis=0), np.isnan(probe))
        evaluated = traces.positions >= first
        entry = next(int(np.argmax(found)) for source in sources if (found := source & evaluated).any())
        values = dict(zip(self._program.inputs, table[:, entry].tolist(), strict=True))
        trace = np.searchsorted(traces.offsets, entry, side="right") - 1
        problem = fault(self._graph, values) or arithmetic_fault(self._graph, values)
        return SafeRLError(f"Episode {traces.episodes[trace]}, position {entry - traces.offsets[trace]}: {problem}")
