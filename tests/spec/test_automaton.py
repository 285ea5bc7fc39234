import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saferl.core.errors import SafeRLError
from saferl.core.traces import Traces
from saferl.spec import automaton as automaton_module
from saferl.spec.automaton import Automaton
from saferl.spec.parser import parse
from saferl.spec.streaming import StreamingMonitor


def explored(text):
    automaton = Automaton(parse(text))
    state = 0
    while state < len(automaton):
        automaton.successors(state, [None] * len(automaton.atoms))
        state += 1
    return automaton


@pytest.mark.parametrize(
    ("text", "most"),
    [
        ("G(a & b)", 3),
        ("G(a -> F[0,50] b)", 53),
        ("G(a -> G[0,50] b)", 53),
        ("G(a -> (c U[0,50] b))", 53),
        ("G(a -> F[0,50] b | F[0,50] c)", 53),
        ("G(a -> G[5,50] b)", 260),
        ("F G[0,50] a", 53),
    ],
)
def test_deadlines_keep_the_automaton_small(text, most):
    assert len(explored(text)) <= most


def test_too_many_states_are_refused(monkeypatch):
    monkeypatch.setattr(automaton_module, "MAX_STATES", 200)
    with pytest.raises(SafeRLError, match="more than 200 states"):
        explored("G(a -> X[30] b)")


def test_too_many_alternatives_are_refused():
    text = " | ".join(f"(G a{i} & G b{i})" for i in range(30))
    with pytest.raises(SafeRLError, match="alternatives"):
        Automaton(parse(text)).step(0, -1)


def test_guards_leave_out_atoms_that_do_not_matter():
    automaton = Automaton(parse("G(a -> F[0,50] b)"))
    a, b = ([atom.text for atom in automaton.atoms].index(name) for name in "ab")
    waiting = automaton.step(automaton.initial, 1 << a)
    assert [guard for guard, _ in automaton.successors(waiting, [None, None])] == [{b: True}, {b: False}]


@pytest.mark.parametrize(
    ("text", "eventually", "budget", "rejects"),
    [
        ("G(x < 1)", False, False, True),
        ("!F(x < 1)", False, False, True),
        ("!G(x < 1)", True, False, True),
        ("G(a -> F[0,9] b)", False, False, True),
        ("G a -> b", True, False, True),
        ("a U b", True, False, True),
        ("!(a U b)", False, False, True),
        ("total(cost) <= 25", False, False, True),
        ("!(total(2 * cost + x^2) > 25)", False, False, True),
        ("total(reward) >= 25", False, True, True),
        ("G true", False, False, False),
        ("G(1 < 2)", False, False, False),
        ("G(x < 1 | !(x < 1))", False, False, False),
        ("G(x < 1 | x >= 1)", False, False, False),
        ("G(abs(x) < 1 | abs(x) > -1)", False, False, False),
        ("G(x < y | y <= x)", False, False, False),
        ("G(x < 1 | x > 1)", False, False, True),
        ("G(x < 1 | WX(x >= 1))", False, False, True),
        ("X true", False, False, True),
        ("WX true", False, False, False),
    ],
)
def test_what_verifiers_ask(text, eventually, budget, rejects):
    automaton = Automaton(parse(text))
    assert automaton.has_unbounded_eventually == eventually
    assert automaton.has_open_budget == budget
    assert automaton.can_reject() == rejects


def combinations(atoms):
    return st.recursive(
        st.builds("{0[0]} {1} {0[1]}".format, atoms, st.sampled_from(["<", "<=", "==", "!=", ">=", ">"])),
        lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from(["&", "|", "|", "->"]), inner),
        max_leaves=5,
    )


@settings(max_examples=150)
@given(combinations(st.sampled_from([("x", 0), (0, "x"), ("x", 1), (2, "x"), ("y", "z"), ("z", "y")])))
def test_a_formula_is_vacuous_exactly_if_no_values_violate_it(body):
    formula = parse(f"G({body})")
    points = [{"x": [x], "y": [y], "z": [0]} for x in np.arange(-0.5, 3, 0.5) for y in (-1, 0, 1)]
    assert Automaton(formula).can_reject() == formula.evaluate(Traces.from_episodes(points)).violated.any()


def test_a_large_formula_is_refused_by_its_work_long_before_it_has_too_many_cases(monkeypatch):
    monkeypatch.setattr(automaton_module, "MAX_GUARDS", 10**9)
    with pytest.raises(SafeRLError, match="too many cases"):
        explored(" U ".join(f"a{i}" for i in range(300)))
    assert len(explored(f"G({' & '.join(f'a{i}' for i in range(300))})")) == 3


def test_step_signals_move_the_first_position():
    assert Automaton(parse("G(x < 1)"), ["reward"]).first_position == 0
    assert Automaton(parse("G(x < reward)"), ["reward"]).first_position == 1


def test_streaming_memory_is_bounded_under_a_huge_window():
    monitor = StreamingMonitor(parse("G(a -> F[0,1000000] b) & G(a -> G[0,1000000] c)"))
    sizes = []
    tracemalloc.start()
    for _ in range(2):
        for a in np.random.default_rng(0).integers(0, 2, 1500).tolist():
            assert monitor.update({"a": a, "b": 0, "c": 1}) is None
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] < 1.3 * sizes[0]
    assert not monitor.finish()


def test_streaming_monitor_is_reset_between_episodes():
    monitor = StreamingMonitor(parse("total(abs(x)) <= 1"))
    assert [monitor.update({"x": 1}), monitor.update({"x": 1}), monitor.finish()] == [None, False, False]
    with pytest.raises(SafeRLError, match="reset"):
        monitor.update({"x": 1})
    monitor.reset()
    assert [monitor.update({"x": 1}), monitor.finish(), monitor.violation_step] == [None, True, -1]
    monitor.reset()
    with pytest.raises(SafeRLError, match="'x' is missing"):
        monitor.update({"y": 1})
