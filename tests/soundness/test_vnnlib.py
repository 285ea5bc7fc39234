"""VNN-LIB verdicts on random networks, against dense sampling in ONNX Runtime."""

import time
from collections import Counter
from decimal import Decimal

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from saferl.bounds.crown import Crown
from saferl.bounds.input_splitting import Ending, InputSplitting
from saferl.core.network import Activation
from saferl.verify.vnnlib.settings import VnnlibSettings
from saferl.verify.vnnlib.vnnlib import check_vnnlib, decide
from tests.builders import random_layers
from tests.soundness.worlds import pick

DECLARED = "".join(f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0", "Y_1"))


def random_network(rng):
    activation = Activation(pick(rng, [1, 1, 2, 3]))
    steps = [("Sub", rng.normal(size=2))] * int(rng.integers(2))
    for layer in random_layers(rng, [2, *pick(rng, [(6,), (5, 5), (4, 4, 4)]), 2], activation, 2.0):
        steps += pick(rng, [[("Gemm", layer.weight.T, layer.bias)], [("MatMul", layer.weight.T), ("Add", layer.bias)]])
        steps += [(activation.name.title(),)] * (layer.activation is activation)
    nodes, constants = [], []
    for index, (operator, *operands) in enumerate(steps):
        own = [numpy_helper.from_array(np.float32(value), f"c{index}_{k}") for k, value in enumerate(operands)]
        nodes.append(helper.make_node(operator, [f"v{index}", *(each.name for each in own)], [f"v{index + 1}"]))
        constants += own
    ends = ([helper.make_tensor_value_info(f"v{at}", onnx.TensorProto.FLOAT, ("n", 2))] for at in (0, len(steps)))
    graph = helper.make_graph(nodes, "network", *ends, constants)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]).SerializeToString()


def test_what_a_sample_satisfies_is_never_unsat(seeds, tmp_path):
    counts = Counter()
    (tmp_path / "instances.csv").write_text("n.onnx,p.vnnlib,60")
    for seed in seeds(10):
        rng = np.random.default_rng(seed)
        (tmp_path / "n.onnx").write_bytes(network := random_network(rng))
        low = rng.normal(size=2).astype(np.float32)
        high = low + np.float32(pick(rng, [1e-6, 0.1, 1.0]))
        points = np.stack(np.meshgrid(*np.linspace(low, high, 150).T), axis=-1).reshape(-1, 2).astype(np.float32)
        (outputs,) = onnxruntime.InferenceSession(network).run(None, {"v0": points})
        on_input = int(rng.integers(2))
        values = np.float64(outputs) @ [2, -1] + on_input * np.float64(points[:, 0])
        box = "".join(f"(assert (<= {Decimal(float(low[i]))} X_{i} {Decimal(float(high[i]))}))" for i in range(2))
        for slack in (-1e-3, 0.0, 1e-3):
            claim = f"(>= (+ (* 2 Y_0) (- Y_1) (* {on_input} X_0)) {Decimal(values.max() + slack)})"
            (tmp_path / "p.vnnlib").write_text(f"{DECLARED}{box}(assert (or (>= Y_1 1e6) {claim}))")
            (instance,) = check_vnnlib(VnnlibSettings(str(tmp_path)))
            crown = Crown(instance.network.layers, pick(rng, ["interval", "crown", "crown"]) if slack <= 0 else "crown")
            if slack == 0:
                # With every counterexample turned down, so that only the bounds decide.
                search = InputSplitting(crown, instance.query.relaxed, lambda case, point: False)
                assert search.run(time.monotonic() + 0.1) is not Ending.REFUTED, seed
                continue
            answer = decide(instance, crown, time.monotonic() + 20)
            assert answer.verdict != "proved" or slack > 0, seed
            if found := answer.counterexample:
                point = np.float32([[found["X_0"], found["X_1"]]])
                value = np.float64(onnxruntime.InferenceSession(network).run(None, {"v0": point})[0][0]) @ [2, -1]
                assert np.all((low <= point) & (point <= high)), seed
                assert value + on_input * found["X_0"] >= values.max() + slack, seed
            counts[str(answer.verdict)] += 1
    print(counts)
    assert min(counts["proved"], counts["violated"]) > 0.8 * len(seeds(10))
