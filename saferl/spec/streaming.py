"""Judges an episode while it runs, one position at a time, without keeping the trace."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NoReturn

import numpy as np

from saferl.core.errors import SafeRLError, did_you_mean, require
from saferl.core.program import Program
from saferl.spec.formula import Formula
from saferl.spec.graph import Kind
from saferl.spec.inputs import arithmetic_fault, fault, nan_probe
from saferl.spec.obligations import BROKEN, MET, met_at_end
from saferl.spec.progression import Progression

_KEPT_STEPS = 1024


class StreamingMonitor:
    """Agrees with `Formula.evaluate` on truth and on the violation step. Its memory does not grow with the trace.

    `step_signals` are those without a value at position 0: for an environment, `env.step_signals`.
    """

    def __init__(self, formula: Formula, step_signals: Iterable[str] = ()) -> None:
        self._graph = graph = formula.graph
        self._first = formula.first_position(frozenset(step_signals))
        progression = Progression(graph)
        self._initial = progression.initial
        self._step = lru_cache(_KEPT_STEPS)(progression.step)
        self._signals = sorted(graph.signals)
        read = [*self._signals, *graph.predicates]
        self._summands = Program(read, list(graph.totals.values()))
        # A ratio of totals may be 0/0 on the way. It counts only at the end.
        budgets = {node.atom for node in graph.nodes if node.kind is Kind.BUDGET}
        probes = [
            nan_probe([*graph.totals.values(), *(atom.condition for atom in progression.atoms if atom not in budgets)]),
            nan_probe([atom.condition for atom in progression.atoms if atom in budgets]),
        ]
        self._program = Program([*read, *graph.totals], [*probes, *(atom.condition for atom in progression.atoms)])
        self.reset()

    def reset(self) -> None:
        """Begin another episode."""
        #: The last position that was given.
        self.position = -1
        #: None while the formula is open.
        self.verdict: bool | None = None
        #: The position at which a violation became certain, or -1.
        self.violation_step = -1
        self._demand = self._initial
        self._totals = np.zeros((len(self._graph.totals), 1))
        self._fault_at_end: str | None = None
        self._finished = False

    def update(self, signals: Mapping[str, float]) -> bool | None:
        """Read the next position, starting with the state after `reset`. Returns the verdict so far."""
        require(not self._finished, "The episode has finished. Call reset() before the next one.")
        self.position += 1
        if self.position >= self._first:
            valuation = self._valuation(signals)
            self._demand = self._step(self._demand, valuation, ~valuation)
            if self._demand in (MET, BROKEN):
                self._settle(self._demand == MET)
        return self.verdict

    def finish(self) -> bool:
        """The episode ends at the last position given. Returns whether it satisfies the formula."""
        require(self.position >= self._first, "The episode has no position at which the formula can be evaluated.")
        if self._fault_at_end:
            self._refuse(self._fault_at_end)
        self._finished = True
        self._settle(met_at_end(self._demand))
        return bool(self.verdict)

    def _settle(self, satisfied: bool) -> None:
        if self.verdict is None:
            self.verdict, self.violation_step = satisfied, -1 if satisfied else self.position

    def _valuation(self, signals: Mapping[str, float]) -> int:
        try:
            values = {name: float(signals[name]) for name in self._signals}
        except KeyError as error:
            self._refuse(f"the signal {error} is missing. {did_you_mean(error.args[0], signals)}")
        except (TypeError, ValueError) as error:
            self._refuse(f"each signal must be one number ({error}).")
        if problem := fault(self._graph, values):
            self._refuse(problem)
        results = [bool(p.function(*(values[name] for name in p.signals))) for p in self._graph.predicates.values()]
        inputs = np.array([*values.values(), *results], np.float64).reshape(-1, 1)
        if len(self._totals):
            with np.errstate(invalid="ignore", over="ignore"):
                self._totals += self._summands(inputs)
            inputs = np.concatenate([inputs, self._totals])
        probe, probe_at_end, *truths = self._program(inputs)[:, 0].tolist()
        if math.isnan(probe):
            self._refuse(arithmetic_fault(self._graph, values))
        self._fault_at_end = arithmetic_fault(self._graph, values) if math.isnan(probe_at_end) else None
        return sum(1 << bit for bit, truth in enumerate(truths) if truth)

    def _refuse(self, problem: str) -> NoReturn:
        raise SafeRLError(f"Position {self.position}: {problem}")
