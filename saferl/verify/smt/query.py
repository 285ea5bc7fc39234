"""The question "can the loop violate the formula from this box?", written for Z3, and Z3's answer."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from saferl.bounds import affine
from saferl.bounds.modes import known_truth
from saferl.bounds.rounding import TIE32
from saferl.core.arrays import Floats
from saferl.core.box import Box
from saferl.remote.worker import Worker, WorkerError, module_command
from saferl.verify.pieces import ANY_ACTION, Stepper
from saferl.verify.smt import z3_worker
from saferl.verify.smt.smtlib import MARGIN, Query, Term, all_of, any_of, fixed, number

# Z3 answers with corners of the feasible set, where some decision is a tie. These ask for points further inside.
_MARGINS = (1e-5, 1e-3, 1e-4, 1e-2)
# Starting Z3 costs more than most queries, so its process is kept until this one ends.
_idle: list[Worker] = []


@dataclass(frozen=True)
class Question:
    """`constraints` leaves `MARGIN` open. `start` names the start state's variables."""

    constraints: str
    start: tuple[str, ...]

    def smtlib(self, margin: float = 0.0) -> str:
        return f"{self.constraints}\n(assert (= {MARGIN} {number(margin)}))\n(check-sat)\n"

    def solve(self, seconds: float, margin: float = 0.0) -> tuple[str, Floats | None]:
        """ "sat" with a start state, "unsat", or "unknown"."""
        deadline = time.monotonic() + seconds
        worker = _idle.pop() if _idle else Worker(module_command(sys.executable, z3_worker.__name__), z3_worker.SERVICE)
        worker.timeout = seconds
        script = np.frombuffer(self.smtlib(margin).encode(), np.uint8)
        try:
            reply = worker.call("solve", script=script, variables=[name.strip("|") for name in self.start])
        except WorkerError:
            worker.close()
            if time.monotonic() < deadline:
                raise
            return "unknown", None
        _idle.append(worker)
        return reply["answer"], np.array(reply["values"]) if "values" in reply else None

    def clear_starts(self, seconds: float) -> Iterator[Floats]:
        """Start states of models in which no comparison and no choice of action is close."""
        for margin in _MARGINS:
            _, start = self.solve(seconds / len(_MARGINS), margin)
            if start is not None:
                yield start


def ask(stepper: Stepper, box: Box, actions: Sequence[int], query: Query) -> Question:
    """Satisfiable if a trace from `box` may violate the formula within `len(actions)` steps.

    Each entry of `actions` is the discrete action that the agent must choose at that step, or ANY_ACTION.
    """
    problem = stepper.problem
    size = len(problem.state_names)
    enclosures = affine.box(box.low[:, None], box.high[:, None], stepper.dimensions).rows()
    start = [query.anywhere_in(*pair) for pair in zip(enclosures, _named(problem.model.state_names, 0), strict=True)]
    outputs = query.run(problem.start, start)
    state, run = outputs[:size], _AutomatonRun(stepper, query)
    if problem.automaton.first_position == 0:
        run.read(outputs[size:], "false")
    for position, required in enumerate(actions, 1):
        seen = query.run(problem.observe, [*state, *_noise(query, problem.observe_noise, position)])
        action = _act(stepper, query, seen, required, position)
        clock = fixed(position)
        outputs = query.run(problem.step, [*state, *action, clock, *_noise(query, problem.step_noise, position)])
        names = _named(problem.state_names, position)
        state = [query.named(term, name) for term, name in zip(outputs, names, strict=False)]
        run.read(outputs[size + 1 :], f"(distinct {query.text(outputs[size])} 0.0)")
    query.require(any_of(run.violations))
    return Question("\n".join(query.lines), tuple(map(query.text, start)))


def _named(names: Sequence[str], position: int) -> list[str]:
    return [f"{name} at {position}" for name in names]


def _noise(query: Query, sizes: Mapping[str, float], position: int) -> list[Term]:
    return [query.anywhere_in(affine.interval(-size, size), f"{name} at {position}") for name, size in sizes.items()]


def _act(stepper: Stepper, query: Query, seen: Sequence[Term], required: int, position: int) -> list[Term]:
    controller, symbols = stepper.controller, stepper.dimensions
    network, linearizer, bounds = controller.network, controller.linearizer, [term.bounds for term in seen]
    scores: list[Term] = []
    if network is not None and linearizer is not None:
        inputs = controller.network_input(bounds, symbols, 1)
        with np.errstate(all="ignore"):
            layers = linearizer.layer_bounds(inputs)
        scores = query.network(network.layers, layers, query.run(network.input_program, seen))
        if not controller.discrete:
            outputs = linearizer.enclose(inputs, np.eye(len(scores))).rows()
            terms = [score._replace(bounds=known) for score, known in zip(scores, outputs, strict=True)]
            for program in controller.head_programs:
                terms = query.run(program, terms)
            return terms
    if not controller.discrete:
        if controller.program is not None:
            return query.run(controller.cast, query.run(controller.program, seen))
        return [query.anywhere_in(limits) for limits in controller.continuous(bounds, symbols, 1)]

    allowed = list(controller.actions) if required == ANY_ACTION else [required]
    if required == ANY_ACTION and query.presolve:
        allowed = [choice.action for choice in controller.choices(bounds, symbols, 1) if choice.possible[0]]
    action = query.declare(affine.interval(min(allowed), max(allowed)), f"action at {position}")
    chosen, texts = query.text(action), [query.text(score) for score in scores]
    query.require(any_of([f"(= {chosen} {number(value)})" for value in allowed]))
    if controller.program is not None:
        query.require(f"(= {chosen} {query.text(query.run(controller.program, seen)[0])})")
    for value, score in zip(controller.actions, texts, strict=False):
        ahead = [f"(>= {score} (+ {other} {MARGIN} {number(-TIE32)}))" for other in texts if other != score]
        query.require(f"(=> (= {chosen} {number(value)}) {all_of(ahead)})")
    return [action]


class _AutomatonRun:
    """For each automaton state, the condition under which the trace is in it and has not ended."""

    def __init__(self, stepper: Stepper, query: Query) -> None:
        self._automaton = stepper.problem.automaton
        self._query = query
        self._current = {self._automaton.initial: "true"}
        self.violations: list[str] = []

    def read(self, atoms: Sequence[Term], ended: str) -> None:
        automaton = self._automaton
        truths = [known_truth(atom.bounds).item() if self._query.presolve else 2 for atom in atoms]
        ways: defaultdict[int, list[str]] = defaultdict(list)
        for state, condition in self._current.items():
            for guard, after in automaton.successors(state, [(False, True, None)[truth] for truth in truths]):
                literals = [
                    f"({'distinct' if truth else '='} {self._query.text(atoms[atom])} 0.0)"
                    for atom, truth in guard.items()
                ]
                ways[after].append(all_of([condition, *literals]))
        self._current = {}
        for state, conditions in ways.items():
            here = self._query.define(any_of(conditions), "Bool")
            if automaton.is_bad(state):
                self.violations.append(here)
            elif not automaton.is_safe(state):
                self._current[state] = f"(and {here} (not {ended}))"
                if not automaton.accepts(state):
                    self.violations.append(f"(and {here} {ended})")
