"""Batch evaluation, the streaming monitor and the automaton, each against the brute-force definition."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from saferl.core.errors import SafeRLError
from saferl.core.program import Program
from saferl.core.traces import Traces
from saferl.spec.automaton import Automaton
from saferl.spec.graph import Predicate
from saferl.spec.parser import parse
from saferl.spec.streaming import StreamingMonitor
from tests.spec import definition

STEP_SIGNALS = ["cost"]
P = ("compare", "x", ">", 0)
ALWAYS = (0, math.inf)
EPISODE = {"x": [1.0, 0.0, 1.0, 1.0], "y": [0.0] * 4, "cost": [math.nan, 0.0, 1.0, 1.0]}


def batch(*episodes, finished=True):
    return Traces.from_episodes(episodes, step_signals=STEP_SIGNALS, finished=finished)


def rows(episode):
    return [dict(zip(episode, values, strict=True)) for values in zip(*episode.values(), strict=True)]


def streamed(formula, episode):
    monitor = StreamingMonitor(formula, STEP_SIGNALS)
    verdicts = [monitor.update(row) for row in rows(episode)]
    return verdicts, monitor.finish(), monitor.violation_step


def automaton_run(formula, episode):
    automaton = Automaton(formula, STEP_SIGNALS)
    names = list(episode)
    table = np.array(list(episode.values()))[:, automaton.first_position :]
    totals = Program(names, list(automaton.totals.values()))(table).cumsum(axis=1)
    conditions = [atom.condition for atom in automaton.atoms]
    state, verdicts = automaton.initial, [None] * automaton.first_position
    for truths in Program([*names, *automaton.totals], conditions)(np.vstack([table, totals])).T:
        state = automaton.step(state, sum(1 << bit for bit, truth in enumerate(truths) if truth))
        verdicts.append(False if automaton.is_bad(state) else True if automaton.is_safe(state) else None)
    return verdicts, automaton.accepts(state)


@settings(max_examples=500)
@given(definition.formulas(), st.lists(definition.episodes(), min_size=2, max_size=4))
@example(("X", ("false",)), [EPISODE])
@example(("G", ALWAYS, ("true",)), [EPISODE])
@example(("F", ALWAYS, ("&", P, ("!", P))), [EPISODE])
@example(("&", ("X", P), ("!", ("X", P))), [EPISODE])
@example(("G", (2, 3), ("total", "cost", "<=", 0)), [EPISODE])
def test_all_three_agree_with_the_definition(tree, episodes):
    formula = parse(definition.text(tree))
    finished, cut = formula.evaluate(batch(*episodes)), formula.evaluate(batch(*episodes, finished=False))
    robustness = formula.robustness(batch(*episodes))
    for index, episode in enumerate(episodes):
        satisfied, settled, margin = definition.expected(tree, episode)
        length = len(episode["x"])
        step = -1 if satisfied else length - 1 if settled is None else settled
        verdicts = [None if settled is None or t < settled else satisfied for t in range(length)]
        assert (finished.satisfied[index], finished.violation_step[index]) == (satisfied, step)
        assert (cut.satisfied[index], cut.decided[index]) == (satisfied, settled is not None)
        assert finished.decided[index]
        assert robustness[index] == margin
        assert streamed(formula, episode) == (verdicts, satisfied, step)
        assert automaton_run(formula, episode) == (verdicts, satisfied)


@settings(max_examples=150)
@given(definition.formulas(), st.randoms(use_true_random=False))
def test_guards_partition_the_valuations_and_agree_with_step(tree, random):
    automaton = Automaton(parse(definition.text(tree)))
    state = automaton.initial
    for _ in range(3):
        known = [random.choice([None, None, True, False]) for _ in automaton.atoms]
        branches = automaton.successors(state, known)
        assert all(known[atom] is None for guard, _ in branches for atom in guard)
        for truths in itertools.product(*([False, True] if value is None else [value] for value in known)):
            targets = [to for guard, to in branches if all(truths[atom] == value for atom, value in guard.items())]
            assert targets == [automaton.step(state, sum(truth << bit for bit, truth in enumerate(truths)))]
        state = random.choice(branches)[1]


@pytest.mark.parametrize(("low", "high"), [(0, 0), (0, 7), (3, 40), (25, 26), (0, 500), (150, 10**12)])
def test_wide_windows_on_traces_of_many_lengths(low, high):
    rng = np.random.default_rng(low)
    episodes = [{"x": rng.normal(size=length)} for length in rng.integers(1, 400, 250)]
    formula = parse(f"G[0,99](F[{low},{high}] x > 0 | step_free)", {"step_free": 0})
    wanted = [
        min(one["x"][t + low : t + high + 1].max(initial=-np.inf) for t in range(min(100, len(one["x"]))))
        for one in episodes
    ]
    assert formula.robustness(batch(*episodes)).tolist() == wanted
    assert formula.evaluate(batch(*episodes)).satisfied.tolist() == [value > 0 for value in wanted]


@pytest.mark.parametrize(("text", "holds"), [("G(x < 1)", False), ("G(x <= 1)", True), ("G !(x >= 1)", False)])
def test_truth_at_a_tie_is_exact(text, holds):
    assert parse(text).robustness(batch(EPISODE))[0] == 0
    assert parse(text).evaluate(batch(EPISODE)).satisfied[0] == holds


def test_infinite_signals_compare_without_error():
    traces = batch({"x": [math.inf], "y": [math.inf]})
    assert parse("x <= y").evaluate(traces).satisfied[0]
    assert parse("x <= y").robustness(traces)[0] == 0


@pytest.mark.parametrize(
    ("text", "x", "cause"),
    [
        ("G(x < 1)", math.nan, "signal 'x' is NaN"),
        ("y > 0 | G !(x > 1)", math.nan, "signal 'x' is NaN"),
        ("total(x > 1) <= 5", math.nan, "signal 'x' is NaN"),
        ("total(x) >= 5", math.nan, "signal 'x' is NaN"),
        ("G(positive)", math.nan, "signal 'x' is NaN"),
        ("G(x)", math.nan, "signal 'x' is NaN"),
        ("G(y * x / x < 2)", 0.0, "arithmetic gives NaN"),
        ("total(sqrt(x) > 1) < 5", -1.0, "arithmetic gives NaN"),
    ],
)
def test_nan_is_refused_with_its_place(text, x, cause):
    formula = parse(text, predicates={"positive": lambda x: x > 0})
    good, bad = {"x": [0.5] * 4, "y": [1.0] * 4}, {"x": [0.5, 0.5, x, 0.5], "y": [1.0] * 4}
    for judge in (formula.evaluate, formula.robustness):
        with pytest.raises(SafeRLError, match=f"Episode 1, position 2: .*{cause}"):
            judge(batch(good, bad))
    with pytest.raises(SafeRLError, match=f"Position 2: .*{cause}"):
        streamed(formula, bad)


def test_a_ratio_of_totals_counts_only_at_the_end():
    formula = parse("total(cost) / total(cost * x) <= 1")
    assert formula.evaluate(batch(EPISODE)).satisfied[0]
    assert streamed(formula, EPISODE)[1]
    free = {**EPISODE, "cost": [math.nan, 0, 0, 0]}
    for judge in (lambda: formula.evaluate(batch(free)), lambda: streamed(formula, free)):
        with pytest.raises(SafeRLError, match="gives NaN"):
            judge()


def test_a_negative_cost_is_refused_only_under_a_budget_that_relies_on_it():
    refund = {**EPISODE, "cost": [math.nan, 3.0, -3.0, 0.0]}
    budget = parse("total(cost) <= 1")
    for judge in (lambda: budget.evaluate(batch(refund)), lambda: streamed(budget, refund)):
        with pytest.raises(SafeRLError, match="osition 2: cost is -3"):
            judge()
    assert parse("total(abs(cost)) <= 6 & G(cost < 4)").evaluate(batch(refund)).satisfied[0]


@pytest.mark.parametrize("summand", ["x - 2", "-abs(x)", "abs(x) * (x - 2)", "abs(x) / -1", "min(abs(x), x - 2)"])
def test_a_sum_that_can_fall_is_not_judged_early(summand):
    assert Automaton(parse(f"total({summand}) <= 1")).has_open_budget


def test_a_total_beside_a_signal_is_evaluated_only_on_whole_traces():
    formula = parse("G(x <= 0.4 * total(x))")
    evaluation = formula.evaluate(batch(EPISODE, {**EPISODE, "x": [5.0, 1.0, 1.0, 1.0]}))
    assert evaluation.violation_step.tolist() == [-1, 3]
    for follower in (Automaton, StreamingMonitor):
        with pytest.raises(SafeRLError, match="cannot be followed step by step"):
            follower(formula, STEP_SIGNALS)


def test_an_episode_without_steps_is_refused_by_a_formula_about_steps():
    with pytest.raises(SafeRLError, match="Episode 0 has no steps"):
        parse("G(cost < 1)").evaluate(batch({"cost": [math.nan]}))


def test_python_predicates():
    predicates = {"high": lambda x, limit=0.5: x > limit, "paid": Predicate(math.trunc, ["cost"])}
    formula = parse("G(paid -> high) & total(high) <= 1", predicates=predicates)
    assert formula.signals == {"x", "cost"}
    assert formula.evaluate(batch(EPISODE)).violation_step[0] == 3
    assert streamed(formula, EPISODE) == ([None, None, None, False], False, 3)
    assert all(atom.is_python for atom in Automaton(formula).atoms)
    assert not Automaton(parse("G x > 0")).atoms[0].is_python


@pytest.mark.parametrize(
    ("text", "count"),
    [("G(x < 1)", 3), ("G[1,2](x < 1)", 1), ("G(x > 0) & G(cost < 1) & F y", 3), ("G X x", 2), ("F x", None)],
)
def test_violating_steps(text, count):
    counts = parse(text).violating_steps(batch(EPISODE, EPISODE))
    assert counts is None if count is None else counts.tolist() == [count, count]


def test_an_open_step_of_an_unfinished_trace_does_not_violate():
    assert parse("G X x").violating_steps(batch(EPISODE, finished=False))[0] == 1
