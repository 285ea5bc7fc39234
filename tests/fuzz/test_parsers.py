"""Whatever a parser is given, it returns a result or its own error. What was written reads back the same."""

import io
import json
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from saferl.core.errors import SafeRLError
from saferl.core.traces import Traces
from saferl.envs.finite.gridmap import GridMap, parse_map
from saferl.envs.finite.gridworld_model import GridworldModel
from saferl.envs.logs import read_logs
from saferl.remote.protocol import ProtocolError, encode, read_message
from saferl.spec.automaton import Automaton
from saferl.spec.parser import parse
from saferl.verify.vnnlib.cases import make_query
from saferl.verify.vnnlib.property import parse_property

MANY, FEW = settings(max_examples=250), settings(max_examples=60)
BOX = "(declare-const X_0 Real)\n(declare-const Y_0 Real) ; out\n(assert (<= -1.5 X_0 (/ 3 2)))\n"
TRACES = Traces.from_episodes([{"x": [0.0, 1.0, -2.0], "cost": [0.0, 1.0, 0.0]}])


@st.composite
def mutants(draw, seeds, pieces):
    """A valid text, with a few stretches cut out or replaced. Random text seldom gets past the first token."""
    text = draw(st.sampled_from(seeds))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(text)))
        new = draw(st.sampled_from(["", *pieces]) | st.text(max_size=2))
        text = text[:start] + new + text[start + draw(st.integers(0, 3)) :]
    return text


@MANY
@given(
    mutants(
        ["G(abs(x) < 2.5 -> F[0,3] x^2 >= -1e1)", "total(cost / 2) <= 3 & !(x U[1:inf] X[2] min(x, 1) != 0)"],
        [*"()[],^-0/'`!<\n\0", "1e999", "9" * 400, "total(", "log(0)", "inf", "<->", " G ", "true", "sqrt(-x)", "٣"],
    )
)
def test_a_formula_can_be_judged_or_is_refused(text):
    with suppress(SafeRLError):
        formula = parse(text, signals=TRACES.signals)
        satisfied, (robustness,) = formula.evaluate(TRACES).satisfied[0], formula.robustness(TRACES)
        assert robustness == 0 or (robustness > 0) == satisfied
        assert parse(formula.text).robustness(TRACES) == robustness
        assert Automaton(formula).can_reject() or satisfied


@MANY
@given(mutants(["S . #\n. < G\n", "..^\r\n#s.\r\n"], [*".#SG<v\n\r\t \x0c\u2028\ufeff\0"]))
def test_a_map_can_be_played_or_is_refused_at_a_line(text):
    try:
        grid = parse_map(text)
    except SafeRLError as error:
        assert "line" in str(error)
    else:
        assert parse_map(str(grid)) == grid
        model = GridworldModel(grid, 2, True)
        assert [model.pieces(int(start))[0] for start in model.starts] == grid.find("S")


@FEW
@given(
    arrays("U1", array_shapes(min_dims=2, max_dims=2), elements=st.sampled_from(".#G^v<>")),
    st.sampled_from(["", " ", "\t", "\u00a0"]),
    st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
)
def test_a_map_reads_back(cells, gap, newline):
    cells[-1, 0] = "S"
    assert parse_map(newline.join(map(gap.join, cells))) == GridMap(tuple(map("".join, cells)))


@MANY
@given(
    mutants(
        [f"{BOX}(assert (or (and (>= Y_0 (* 2 X_0)) true) (not (= (- Y_0) 1e-2))))", f"{BOX}(assert (=> false true))"],
        [*"()-;0/\n", "()", "(or)", " X_1 ", " Y_0 ", "e999", "e-999", "9" * 2000, " nan ", "(/ 1 0)", "(* X_0 X_0)"],
    )
)
def test_a_property_gives_a_query_or_is_refused(text):
    with suppress(SafeRLError):
        query = make_query(parse_property(text))
        assert (query.relaxed.low <= query.relaxed.high).all() and np.isfinite(query.relaxed.limits).all()


@FEW
@given(st.lists(st.decimals(-(10**9), 10**9, places=12), min_size=2, max_size=2).map(sorted), st.sampled_from("feE"))
def test_the_box_of_a_property_holds_the_numbers_as_written(ends, form):
    low, high = ends
    text = f"(declare-const X_0 Real)(declare-const Y_0 Real)(assert (<= {low:{form}} X_0 {high:{form}}))"
    query = make_query(parse_property(text))
    assert [each.limit for each in query.exact[0]] == [-Fraction(low), Fraction(high)]
    assert Fraction(query.relaxed.low.item()) <= Fraction(low) <= Fraction(query.inner[0].item())
    assert Fraction(query.relaxed.high.item()) >= Fraction(high) >= Fraction(query.inner[1].item())


TYPES = st.sampled_from(["bool", "uint8", "int32", "int64", "uint64", "float32", "float64"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)
SHAPES = st.lists(st.sampled_from([0, 1, 2, -1, 2**31, 2**70]), max_size=4)
ENTRIES = st.fixed_dictionaries({"name": JSON, "type": TYPES | JSON, "shape": SHAPES | JSON})
HEADERS = st.fixed_dictionaries({"arrays": st.lists(ENTRIES, max_size=2) | JSON}) | JSON


@MANY
@given(HEADERS.map(json.dumps).map(str.encode) | st.binary(max_size=9), st.binary(max_size=16))
@example(b'{"arrays": [{"name": "x", "type": "int64", "shape": [0, 2147483648, 2147483648]}]}', b"")
def test_any_bytes_are_a_message_or_break_the_protocol(header, rest):
    with suppress(ProtocolError, EOFError):
        assert "arrays" not in read_message(io.BytesIO(header + b"\n" + rest))


@FEW
@given(st.dictionaries(st.text(max_size=3), JSON | arrays(TYPES, array_shapes(min_dims=0, min_side=0)), max_size=3))
def test_messages_read_back_one_after_another(message):
    stream = io.BytesIO(encode(message) * 2)
    for _ in range(2):
        np.testing.assert_equal(read_message(stream), message)
    assert not stream.read()


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("logs") / "log.csv"


@settings(max_examples=100)
@given(
    text=mutants(
        ["episode,step,x,done\n1,0,0.5,0\n1,1,-2,1\n2,0,1e3,\n", 'Title\nepisode;time;x\na;2024-01-31;"1,5"\n'],
        [*',;"\n\r\t.-\0', "nan", "inf", "1e999", "9" * 30, "episode", "step", "1,000", "٣"],
    )
)
def test_a_table_gives_whole_episodes_or_is_refused(log, text):
    log.write_text(text, encoding="utf-8")
    with suppress(SafeRLError):
        traces = read_logs(log).traces
        assert len(set(traces.episodes)) == len(traces) > 0
        assert {len(values) for values in traces.signals.values()} == {traces.offsets[-1]}
