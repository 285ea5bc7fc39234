"""Truth and robustness of a formula on batches of finite traces.

Both are computed with min, max and negation. For truth, an atom has the value `+countdown` or `-countdown`: the sign
says whether it holds, and the size how early that is known. Min and max then give each subformula its truth and the
position at which three-valued logic first settles it. What only the end of the trace settles has size 1.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from saferl.core import ops
from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.errors import SafeRLError
from saferl.core.expr import Expr, var
from saferl.core.traces import Traces
from saferl.spec.graph import TRUE, Graph, Kind, Node
from saferl.spec.inputs import COUNTDOWN, Reader, on_whole_totals
from saferl.spec.windows import eventually, until

# Entries evaluated together: enough to hide Python's share, few enough that the allocator reuses their memory.
_CHUNK = 1 << 14


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One entry for each episode."""

    #: For an unfinished trace that is not decided: as if the episode ended where the record does.
    satisfied: Bools
    #: False only for an unfinished trace whose formula is still open.
    decided: Bools
    #: The position at which the violation became certain, or the last if only the end made it so; -1 if satisfied.
    violation_step: Ints

    @property
    def violated(self) -> Bools:
        """Whatever an unfinished trace might go on to do."""
        return self.decided & ~self.satisfied


class Formula:
    """Made by `saferl.spec.parser.parse`."""

    def __init__(self, text: str, graph: Graph, rebuild: Callable[[], "Formula"]) -> None:
        self.text = text
        self.graph = graph
        #: The names of the signals that it reads.
        self.signals = graph.signals
        self._rebuild = rebuild

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"

    def __reduce__(self) -> tuple[Callable[[], "Formula"], tuple[()]]:
        # Pickle would recurse through a long sum until the stack overflows, so a copy is parsed afresh.
        return self._rebuild, ()

    def first_position(self, step_signals: frozenset[str]) -> int:
        """Where evaluation starts: signals that describe a step have no value at position 0."""
        return int(not self.signals.isdisjoint(step_signals))

    def evaluate(self, traces: Traces) -> Evaluation:
        first = self.first_position(traces.step_signals)
        values, at_start = np.empty(len(traces)), np.empty(len(traces), np.int64)
        for span, part in self._chunks(traces):
            starts = part.offsets[:-1]
            values[span] = self._truth.at(part, first, starts + first)[0]
            at_start[span] = part.offsets[-1] + 1 - starts
        size = np.abs(values).astype(np.int64)
        settled = np.where(size > 1, at_start - size, traces.steps)
        return Evaluation(values > 0, traces.finished | (size > 1), np.where(values > 0, -1, settled))

    def robustness(self, traces: Traces) -> Floats:
        """How far each trace is from the other verdict, in the units of the atoms. Zero says nothing about truth."""
        first = self.first_position(traces.step_signals)
        values = np.empty(len(traces))
        for span, part in self._chunks(traces):
            values[span] = self._margin.at(part, first, part.offsets[:-1] + first)[0]
        # Adding zero turns -0.0 into 0.0.
        return values + 0.0

    def violating_steps(self, traces: Traces) -> Ints | None:
        """For each trace, the number of positions at which the body of a top-level `G` fails. None if there is none."""
        if not self._invariants:
            return None
        first = self.first_position(traces.step_signals)
        counts = np.empty(len(traces), np.int64)
        for span, part in self._chunks(traces):
            steps = part.positions - first
            certain = np.repeat(np.where(part.finished, 0.0, 1.0), part.steps + 1)
            failing = np.zeros(len(steps), bool)
            for node, failure in zip(self._invariants, self._failures.at(part, first, slice(None)), strict=True):
                failing |= (failure > certain) & (node.low <= steps) & (steps <= node.high)
            counts[span] = np.add.reduceat(failing, part.offsets[:-1], dtype=np.int64)
        return counts

    @cached_property
    def _truth(self) -> "_Plan":
        return _Plan(self.graph, [self.graph.root], timed=True)

    @cached_property
    def _margin(self) -> "_Plan":
        return _Plan(self.graph, [self.graph.root], timed=False)

    @cached_property
    def _failures(self) -> "_Plan":
        return _Plan(self.graph, [node.operands[1] for node in self._invariants], timed=True)

    @cached_property
    def _invariants(self) -> list[Node]:
        """Each `G p` among the top-level conjuncts, as the node `true U !p` that it negates."""
        found, stack, seen = [], [self.graph.root], set()
        while stack:
            node = self.graph.nodes[(ref := stack.pop()) >> 1]
            if ref not in seen and node.kind is Kind.AND and not ref & 1:
                stack += node.operands
            elif ref not in seen and node.kind is Kind.UNTIL and ref & 1 and node.operands[0] == TRUE:
                found.append(node)
            seen.add(ref)
        return found

    def _chunks(self, traces: Traces) -> Iterator[tuple[slice, Traces]]:
        """Runs of whole traces, as views."""
        signals = {name: traces[name] for name in sorted(self.signals)}
        if self.first_position(traces.step_signals) and not traces.steps.all():
            raise SafeRLError(
                f"Episode {traces.episodes[traces.steps.argmin()]} has no steps, but the formula is about steps: "
                f"it uses {min(self.signals & traces.step_signals)}. Leave that episode out."
            )
        offsets, start = np.asarray(traces.offsets, np.int64), 0
        while start < len(traces):
            stop = max(start + 1, int(offsets.searchsorted(offsets[start] + _CHUNK, side="right")) - 1)
            span, entries = slice(start, stop), slice(offsets[start], offsets[stop])
            part = {name: values[entries] for name, values in signals.items()}
            ends = offsets[start : stop + 1] - offsets[start]
            yield span, Traces(part, ends, traces.episodes[span], traces.finished[span])
            start = stop


class _Plan:
    """The work for some subformulas. All that is free of temporal operators is done by one program."""

    def __init__(self, graph: Graph, roots: Sequence[int], *, timed: bool) -> None:
        self._graph, self._roots = graph, roots
        self._edge = 1.0 if timed else np.inf
        indices = dict.fromkeys(ref >> 1 for ref in graph.reachable(roots, stop=_is_leaf))
        self._inner = [index for index in indices if not _is_leaf(graph.nodes[index])]
        self._uses = Counter([*roots, *(ref for index in self._inner for ref in _needs(graph.nodes[index]))])
        self._leaves = [ref for ref in self._uses if _is_leaf(graph.nodes[ref >> 1])]
        self._reader = Reader(graph, [_leaf(graph, ref, timed) for ref in self._leaves])

    def at(self, traces: Traces, first: int, entries: Ints | slice) -> list[Floats]:
        """The value of each root at the given entries."""
        values = dict(zip(self._leaves, self._reader(traces, first), strict=True))
        uses = self._uses.copy()

        def take(ref: int, where: Ints | slice = slice(None)) -> Floats:
            held = ref if ref in values else ref ^ 1
            value: Floats = values[held][where]
            uses[ref] -= 1
            if not uses[ref] and not uses[ref ^ 1]:
                del values[held]
            return value if held == ref else -value

        for index in self._inner:
            node = self._graph.nodes[index]
            operands = [take(ref) for ref in _needs(node)]
            if node.kind is Kind.AND:
                values[2 * index] = reduce(np.minimum, operands)
            elif len(operands) == 1:
                values[2 * index] = eventually(operands[0], traces.offsets, node.low, node.high, self._edge)
            else:
                values[2 * index] = until(operands[0], operands[1], traces.offsets, node.low, node.high, self._edge)
        return [take(ref, entries) for ref in self._roots]


def _is_leaf(node: Node) -> bool:
    return node.condition is not None or node.kind is Kind.BUDGET


def _needs(node: Node) -> tuple[int, ...]:
    return node.operands[1:] if node.kind is Kind.UNTIL and node.operands[0] == TRUE else node.operands


def _leaf(graph: Graph, ref: int, timed: bool) -> Expr:
    node = graph.nodes[ref >> 1]
    source = node.atom or node
    if source.condition is None or source.margin is None:
        raise ValueError("A temporal node is no leaf.")
    if timed:
        size = 1.0 if node.kind is Kind.BUDGET else var(COUNTDOWN)
        value = ops.where(source.condition, -size, size) if ref & 1 else ops.where(source.condition, size, -size)
    else:
        # Comparing two equal infinities is no fault, but their difference is NaN.
        margin = ops.where(source.margin == source.margin, source.margin, 0.0)
        value = -margin if ref & 1 else margin
    return on_whole_totals(graph, value) if node.kind is Kind.BUDGET else value
