import gzip
import json
import time
from fractions import Fraction

import numpy as np
import onnx
import pandas as pd
import pytest
import z3
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from saferl.bounds.crown import Crown
from saferl.bounds.input_splitting import Cases, Ending, InputSplitting
from saferl.core.errors import SafeRLError
from saferl.core.network import Activation, Layer, Network
from saferl.runner import cli
from saferl.verify.vnnlib.property import parse_property
from saferl.verify.vnnlib.settings import VnnlibSettings
from saferl.verify.vnnlib.vnnlib import check_vnnlib, verify_vnnlib
from tests.builders import random_layers

DECLARED = "".join(f"(declare-const {name} Real)\n" for name in ("X_0", "X_1", "Y_0", "Y_1"))
UNIT = "(assert (<= -1 X_0 1)) (assert (<= (- 1) X_1 1.0))"
# Y_0 = |X_0| and Y_1 = X_1
ABSOLUTE = (
    Layer([[1, 0], [-1, 0], [0, 1], [0, -1]], [0] * 4, Activation.RELU),
    Layer([[1, 1, 0, 0], [0, 0, 1, -1]], [0, 0]),
)


def network_file(steps=None, shape=("n", 2)):
    """`steps` are operators, each with its constant operands."""
    hidden, last = ABSOLUTE
    steps = [*(steps or []), ("MatMul", hidden.weight.T), ("Relu",), ("Gemm", last.weight.T, last.bias)]
    nodes, constants = [], []
    for index, (operator, *operands) in enumerate(steps):
        own = [numpy_helper.from_array(np.float32(value), f"c{index}_{k}") for k, value in enumerate(operands)]
        nodes.append(helper.make_node(operator, [f"v{index}", *(each.name for each in own)], [f"v{index + 1}"]))
        constants += own
    shapes = {0: shape, len(steps): ("n", 2)}
    ends = [[helper.make_tensor_value_info(f"v{at}", onnx.TensorProto.FLOAT, shapes[at])] for at in shapes]
    graph = helper.make_graph(nodes, "network", *ends, constants)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]).SerializeToString()


def write(folder, assertions, listing="n.onnx,p.vnnlib,20\n", steps=None):
    (folder / "n.onnx").write_bytes(network_file(steps))
    (folder / "p.vnnlib").write_text(DECLARED + assertions)
    (folder / "instances.csv").write_text(listing, encoding="utf-8", newline="")
    return VnnlibSettings(str(folder / "instances.csv"))


@pytest.mark.parametrize(
    ("assertions", "expected"),
    [
        (UNIT + "(assert (>= Y_0 1.001))", "unsat"),
        (UNIT + "(assert (>= Y_0 1))", "sat"),
        (UNIT + "(assert (> Y_0 1))", "unknown"),
        (UNIT, "sat"),
        (UNIT + "(assert (or (>= Y_0 2) (and (<= Y_0 1e-3) (>= Y_1 0.999))))", "sat"),
        (UNIT + "(assert (not (=> (>= Y_1 0.5) (> (+ Y_0 Y_1) 0.49))))", "unsat"),
        (UNIT + "(assert (<= (+ Y_0 0.01) X_0))", "unsat"),
        (UNIT + "(assert (<= (+ X_0 X_1) -1.5)) (assert (<= (* 0.1 Y_0) 0.049))", "unsat"),
        (UNIT + "(assert (<= (+ X_0 X_1) -1.5)) (assert (<= (/ Y_0 10) 0.051))", "sat"),
        (UNIT + "(assert (or (<= X_0 -0.5) (>= X_0 0.5) (>= X_0 7))) (assert (<= Y_0 0.4))", "unsat"),
        (UNIT + "(assert (or (<= X_0 -0.5) (>= X_0 0.3))) (assert (<= Y_0 0.4))", "sat"),
        # The float32 number nearest to 0.1 lies above it, outside the box.
        (UNIT + "(assert (<= 0 X_0 0.1)) (assert (>= Y_0 0.1))", "unknown"),
        (UNIT + "(assert (= X_0 0.1)) (assert (>= Y_0 0))", "unknown"),
        (UNIT + "(assert (= X_0 0.1)) (assert (>= Y_0 0.2))", "unsat"),
        (UNIT + "(assert (= X_0 0.125)) (assert (>= Y_0 0))", "sat"),
    ],
)
def test_properties_with_known_answers(tmp_path, assertions, expected):
    result = verify_vnnlib(write(tmp_path, assertions, f"n.onnx,p.vnnlib,{0.1 if expected == 'unknown' else 20}"))
    (row,) = result.tables["instances"].itertuples()
    assert row.verdict == expected and bool(row.reason) == (expected == "unknown")
    solver = z3.Solver()
    solver.from_string(DECLARED + assertions.replace("1e-3", "0.001").replace("-1", "(- 1)").replace("(- 1).5", "-1.5"))
    values = dict(result.tables["witnesses"][["variable", "value"]].to_numpy())
    assert bool(values) == (expected == "sat")
    if values:
        solver.add([z3.Real(name) == z3.RealVal(str(Fraction(value))) for name, value in values.items()])
        assert solver.check() == z3.sat
        assert (values["Y_0"], values["Y_1"]) == (abs(values["X_0"]), values["X_1"])


comparisons = st.builds(
    "({} {} {})".format,
    st.sampled_from(["<=", "<", ">=", ">", "="]),
    st.sampled_from(["X_0", "Y_1", "(- X_0 Y_1 1)", "(* 0.5 (+ X_0 Y_1))", "(- (/ X_0 3))"]),
    st.sampled_from(["0", "1.0", "Y_1", "(* X_0 2)"]),
)
formulas = st.recursive(
    comparisons,
    lambda inner: (
        st.builds("(not {})".format, inner)
        | st.builds("({} {} {})".format, st.sampled_from(["and", "or", "=>"]), inner, inner)
    ),
    max_leaves=6,
)


@settings(max_examples=40)
@given(formula=formulas)
def test_the_cases_mean_what_z3_reads(formula):
    text = f"{DECLARED}(assert {formula})"

    def in_z3(each):
        total, limit = z3.Sum([z3.RealVal(0), *(k * z3.Real(name) for name, k in each.factors)]), str(each.limit)
        return total < z3.RealVal(limit) if each.strict else total <= z3.RealVal(limit)

    solver = z3.Solver()
    solver.add(
        z3.Or([z3.And([*map(in_z3, case)]) for case in parse_property(text).cases]) != z3.parse_smt2_string(text)[0]
    )
    assert solver.check() == z3.unsat


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), activation=st.integers(1, 3), depth=st.integers(1, 3))
def test_splitting_never_loses_a_point_that_satisfies_a_case(seed, activation, depth):
    """The limits are met by one sampled point and few others. Every other box is only five float32 numbers wide."""
    rng = np.random.default_rng(seed)
    layers = random_layers(rng, (3, *[6] * depth, 2), Activation(activation), 3.0)
    low = rng.uniform(1.0, 1.9, 3).astype(np.float32).astype(np.float64)
    high = low + 4 * 2.0**-23 if seed % 2 else (low + rng.uniform(0, 2, 3)).astype(np.float32).astype(np.float64)
    points = np.clip(rng.uniform(2 * low - high, 2 * high - low, (500, 3)), low, high).astype(np.float32)
    on_outputs, on_inputs = rng.normal(size=(2, 2)), rng.normal(size=(2, 3)) * rng.integers(2)
    values = Network(layers).outputs(points) @ on_outputs.T + points @ on_inputs.T
    limits = values[values.sum(axis=1).argmin()] + 1e-13
    cases = Cases(*(each[None] for each in (low, high, on_outputs, on_inputs, limits)))
    ending = InputSplitting(Crown(layers), cases, lambda *_: False).run(time.monotonic() + 0.08)
    assert ending in (Ending.STUCK, Ending.TIMED_OUT)


def test_a_subtracted_mean_and_packed_files(tmp_path):
    given = write(tmp_path, UNIT + "(assert (<= Y_0 1.9))", steps=[("Sub", [[3.0, 0.0]])])
    for file in (tmp_path / "n.onnx", tmp_path / "p.vnnlib"):
        file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    assert verify_vnnlib(given).verdict == "proved"


@pytest.mark.parametrize(
    "listing",
    [
        "\ufeffn.onnx , p.vnnlib , 2.5\r\n\r\n,,\r\n",
        'My benchmark\nonnx;vnnlib;timeout\n"n.onnx";"p.vnnlib";2.5;\n',
        "# was: old.onnx\n.\\n.onnx\tp.vnnlib.gz\t25e-1",
    ],
)
def test_lists_as_people_save_them(tmp_path, listing):
    assert [instance.timeout for instance in check_vnnlib(write(tmp_path, UNIT, listing))] == [2.5]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"listing": "n.onnx,p.vnnlib,1\n\nn.onnx,q.vnnlib,1"}, "line 3: q.vnnlib: there is no file"),
        ({"listing": "n.onnx,p.vnnlib,soon"}, "line 1: the time-out 'soon'"),
        ({"listing": "onnx,vnnlib\n"}, "lists no instance"),
        ({"listing": "p.vnnlib,n.onnx,1"}, "no ONNX model"),
        ({"steps": [("Softmax",), ("Elu",)]}, "uses Elu, Softmax"),
        ({"steps": [("Relu",)]}, "one chain"),
        ({"assertions": "(assert (<= 0 X_0 1)) (assert (<= X_1 1))"}, "X_1 has no lower bound"),
        ({"assertions": UNIT + "(assert (> X_0 1))"}, "vacuous"),
        ({"assertions": UNIT + "(declare-const Y_2 Real)"}, "3 outputs"),
        ({"assertions": UNIT + "\n(assert (<= Y_7 1))"}, "line 6: 'Y_7' is no number and no declared"),
        ({"assertions": "(assert (<= (* X_0 Y_0) 1))"}, "not linear"),
        ({"assertions": "(assert (<= X_0 1)"}, "line 5: this bracket is never closed"),
        ({"assertions": "(assert (<= X_0 1e999999999))"}, "no number"),
        ({"assertions": "(" * 1000}, "nested"),
        ({"assertions": "(assert (or (<= Y_0 0) (<= Y_1 0)))" * 40}, "100000 cases"),
    ],
)
def test_faults_are_named(tmp_path, given, message):
    with pytest.raises(SafeRLError, match=message):
        check_vnnlib(write(tmp_path, **{"assertions": UNIT, **given}))


def test_the_command_needs_no_environment_and_writes_the_verdicts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, UNIT + "(assert (>= Y_0 2))")
    command = ["verifier=vnnlib", "verifier.instances=.", "hydra.run.dir=out", "tracking.enabled=false"]
    assert cli.main([*command, "fail_on=unknown"]) == 0
    assert (tmp_path / "out" / "verdicts.csv").read_text() == "vnnlib,verdict\np.vnnlib,unsat\n"
    stages = json.loads((tmp_path / "out" / "summary.json").read_text())["stages"]
    assert list(stages) == ["verifier"] and stages["verifier"]["metrics"]["proved"] == 1
    assert cli.main([*command, "agent=random"]) != 0
    assert "Leave out: agent" in capsys.readouterr().err


def test_the_competition_s_verdicts_with_and_without_counterexamples(shared_data):
    given = VnnlibSettings(str(shared_data / "vnncomp"))
    expected = pd.read_csv(shared_data / "vnncomp" / "expected.csv")
    assert verify_vnnlib(given).tables["verdicts"].to_numpy().tolist() == expected.to_numpy().tolist()
    # A search that finds counterexamples first would hide bounds that exclude them.
    for instance, verdict in zip(check_vnnlib(given), expected["verdict"], strict=True):
        if verdict == "sat":
            search = InputSplitting(Crown(instance.network.layers), instance.query.relaxed, lambda *_: False)
            assert search.run(time.monotonic() + 0.02) is not Ending.REFUTED


def test_a_column_of_inputs_that_is_broadcast_is_refused(tmp_path):
    # The file's Y_1 is X_0 - 1, which does exceed 0.5 here. Read as one row, it would be X_1 - 1.
    chosen = write(tmp_path, "(assert (<= 2 X_0 3)) (assert (<= 0 X_1 1)) (assert (>= Y_1 0.5))")
    (tmp_path / "n.onnx").write_bytes(network_file([("Sub", [1, 1])], shape=(2, 1)))
    with pytest.raises(SafeRLError, match="returns 4 numbers"):
        verify_vnnlib(chosen)
