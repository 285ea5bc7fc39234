import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saferl.core.errors import SafeRLError
from saferl.core.traces import Traces
from saferl.spec.automaton import Automaton
from saferl.spec.parser import parse
from saferl.spec.settings import SpecSettings
from saferl.spec.spec import make_spec

NAMES = ["x", "y", "z", "theta", "obs[0]", "obs.key[1]", "obs[0][1]", "info.x", "F", "speed (m/s)", "next_x", "Gap"]
RNG = np.random.default_rng(0)
TRACES = Traces.from_episodes([{name: RNG.integers(-1, 3, 6) / 2 for name in NAMES} for _ in range(200)])


def meaning(text):
    formula = parse(text, {"limit": 1, "H": 2}, signals=NAMES)
    return formula.evaluate(TRACES).violation_step.tolist(), formula.robustness(TRACES).tolist()


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("ALWAYS (x > 0 Implies eventually y > 0)", "G(x > 0 -> F(y > 0))"),
        ("not x > 0 and y > 0 or z > 0", "((!(x > 0)) & (y > 0)) | (z > 0)"),
        ("x > 0 && y > 0 || ~z", "(x > 0 & y > 0) | !z"),
        ("□(x ≤ 0 → ◇ ¬y ∧ z ≥ 0)", "G(x <= 0 -> (F !y) & z >= 0)"),
        ("x -> y -> z", "x -> (y -> z)"),
        ("x <-> X y", "(x -> X y) & (X y -> x)"),
        ("x until y U z & theta", "(x U (y U z)) & theta"),
        ("G x > 0 U y", "(G(x > 0)) U y"),
        ("G x -> y", "(G x) -> y"),
        ("next x | weak_next y", "X x | WX y"),
        ("X[3] x", "X X X x"),
        ("WX[2] x", "WX WX x"),
        ("G [ 1 : H + 1 ] x", "G[1,3] x"),
        ("F[0,inf] x", "F x"),
        ("-1 < x <= y < limit", "-1 < x & x <= y & y < 1"),
        ("x<-.5", "x < -0.5"),
        ("x != 1", "!(x == 1)"),
        ("G(x < 1e0)\r\n\t& TRUE", "G(x < 1)"),
        ("\ufeffx < 1_000", "x < 1000"),
        ("limit -> x", "x"),
        ("next_x < Gap", "'next_x' < 'Gap'"),
    ],
)
def test_spellings_and_precedence(text, same):
    assert meaning(text) == meaning(same)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x - y - z / 2 * 4", lambda s: s["x"] - s["y"] - s["z"] * 2),
        ("-x^2 + 2**3 - -y", lambda s: -(s["x"] ** 2) + 8 + s["y"]),
        ("min(x, y, 0.25) + MAX(abs(z), limit)", lambda s: min(s["x"], s["y"], 0.25) + max(abs(s["z"]), 1)),
        ("obs[0] + 2*obs.key[1] + 4*obs[0][1]", lambda s: s["obs[0]"] + 2 * s["obs.key[1]"] + 4 * s["obs[0][1]"]),
        ("info.x * 'F' - `speed (m/s)`", lambda s: s["info.x"] * s["F"] - s["speed (m/s)"]),
        ("cos(pi * x) + sqrt(exp(y))", lambda s: np.cos(np.pi * s["x"]) + np.sqrt(np.exp(s["y"]))),
        ("(x > 0 & !y) * 3 + true", lambda s: 3 * (s["x"] > 0 and not s["y"]) + 1),
    ],
)
def test_arithmetic(text, value):
    starts = [{name: values[0] for name, values in TRACES.episode(i).items()} for i in range(len(TRACES))]
    assert meaning(f"{text} > 0")[1] == pytest.approx([value(start) for start in starts])


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("G(x < )", 7, "is missing"),
        ("G(x < 1", 8, "closing bracket"),
        ("G(x < 1))", 9, "closes no bracket"),
        ("G(x = 1)", 5, "=="),
        ("G(x < 0,5)", 8, "Decimals take a point"),
        ("G(x < 2y)", 8, "operator"),
        ("G(x < $)", 7, "Unexpected '$'"),
        ("G(F < 1)", 5, "quotes"),
        ("G(abs(thetta) < 1)", 7, "Did you mean 'theta'?"),
        ("G(x < limt)", 7, "Did you mean 'limit'?"),
        ("G(cost < 1)", 3, "env.cost_key"),
        ("g(x < 1)", 1, "Did you mean 'G'?"),
        ("G(abss(x) < 1)", 3, "Did you mean 'abs'?"),
        ("min(x) < 1", 1, "two or more"),
        ("G[5,2] x", 2, "window is empty"),
        ("G[5] x", 2, "as in [0,10]"),
        ("G[0,1.5] x", 5, "whole number"),
        ("G[-1,2] x", 3, "whole number"),
        ("G[0,y] x", 5, "constant"),
        ("X[1,3] x", 2, "F[1,3]"),
        ("x ^ 0.5 < 1", 5, "whole number"),
        ("x < 1 / 0", 7, "finite"),
        ("x < 1e999", 5, "finite"),
        ("1 + (F x) > 0", 6, "number is needed"),
        ("total(total(x)) < 1", 1, "inside another"),
    ],
)
def test_errors_point_at_their_column(text, column, words):
    with pytest.raises(SafeRLError) as caught:
        meaning(text)
    message, _, caret = str(caught.value).split("\n")
    assert f"column {column}." in message
    assert words in message
    assert caret.index("^") == 3 + column


def test_an_error_in_a_formula_of_several_lines_names_the_line():
    with pytest.raises(SafeRLError, match="line 2, column 5"):
        meaning("G(x < 1)\n& F(yy)")


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"GFUXxy01()[],!&-<^'. \n", "total(", "min(", "inf", "->", "true"]), max_size=12))
def test_any_text_is_parsed_or_refused(pieces):
    try:
        formula = parse(" ".join(pieces), signals=NAMES)
    except SafeRLError as error:
        assert re.search(r"column \d+|is empty", str(error))
    else:
        assert formula.signals <= {"x", "y"}


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("(" * 5000 + "x" + ")" * 5000, "x"),
        ("!" * 900 + "x", "x"),
        ("G " * 300 + "x", "G x"),
        ("abs(" * 900 + "x" + ")" * 900 + " < 1", "abs(x) < 1"),
        ("x" + " + x" * 3999 + " < 1", "4000 * x < 1"),
        (" & ".join(f"G(x < {1 + i})" for i in range(500)), "G(x < 1)"),
    ],
    ids=["brackets", "negations", "always", "calls", "sum", "conjunction"],
)
def test_deep_and_long_formulas_work_everywhere(text, same):
    formula = pickle.loads(pickle.dumps(parse(text)))
    assert (formula.evaluate(TRACES).violation_step.tolist(), formula.robustness(TRACES).tolist()) == meaning(same)
    automaton = Automaton(formula)
    assert automaton.is_bad(automaton.step(automaton.initial, 0))


@pytest.mark.parametrize(
    ("text", "words"), [(" ", "empty"), ("!" * 5000 + "x", "nested"), ("x&" * 60_000 + "x", "limit")], ids=range(3)
)
def test_limits(text, words):
    with pytest.raises(SafeRLError, match=words):
        parse(text)


@pytest.mark.parametrize(
    ("params", "words"), [({"x": 1}, "name of a signal"), ({"c": float("nan")}, "finite"), ({"c": "1"}, "number")]
)
def test_bad_params(params, words):
    with pytest.raises(SafeRLError, match=words):
        parse("G(x < 1)", params, signals=NAMES)


def test_a_spec_names_the_setting_at_fault():
    spec = make_spec(SpecSettings("G(x < c)", {"c": 1}, {"goal": "F(y > c)"}), NAMES)
    assert (spec.signals, spec.extra["goal"].text, spec.params) == ({"x", "y"}, "F(y > c)", {"c": 1})
    with pytest.raises(SafeRLError, match=r"^spec\.extra\.goal: Unknown signal 'w'"):
        make_spec(SpecSettings("G(x < 1)", extra={"goal": "F w"}), NAMES)
    with pytest.raises(SafeRLError, match="letters, digits"):
        SpecSettings("G(x < 1)", extra={"a/b": "x"})
