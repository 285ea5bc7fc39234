import cloudpickle
import numpy as np
import onnx
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from saferl.agents.factory import make_agent
from saferl.agents.settings import FileSettings
from saferl.agents.task import examples
from saferl.core.errors import SafeRLError

FLAT = Box(-3, 3, (3,))
TORQUE = Box(np.float32([-2, 0]), np.float32([2, 5]))
OBSERVATIONS = examples(FLAT, 200)
WEIGHTS = {
    name: np.random.default_rng(seed).normal(size=shape).astype(np.float32)
    for seed, (name, shape) in enumerate({"w1": (6, 3), "b1": 6, "w2": (6, 2), "b2": 2}.items())
}
HIDDEN = [("Gemm", ["w1", "b1"], {"transB": 1}), ("Relu", [], {})]
MLP = [*HIDDEN, ("MatMul", ["w2"], {}), ("Add", ["b2"], {})]
ARGMAX = ("ArgMax", [], {"axis": 1, "keepdims": 0})


def write(path, steps, batch="n", inputs=("x0",), **saving):
    """Saves a chain of nodes, and returns a function that evaluates it in ONNX's reference implementation."""
    nodes = [
        helper.make_node(operator, [f"x{i}", *constants], [f"x{i + 1}"], **attributes)
        for i, (operator, constants, attributes) in enumerate(steps)
    ]
    result = (TensorProto.INT64, [batch]) if steps[-1][0] == "ArgMax" else (TensorProto.FLOAT, [batch, 2])
    graph = helper.make_graph(
        nodes,
        "agent",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, 3]) for name in inputs],
        [helper.make_tensor_value_info(f"x{len(steps)}", *result)],
        [numpy_helper.from_array(value, name) for name, value in WEIGHTS.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    evaluator = ReferenceEvaluator(model)
    onnx.save(model, path, **saving)
    return lambda *given: evaluator.run(None, dict(zip(inputs, given, strict=True)))[0]


@pytest.mark.parametrize(
    ("steps", "is_network"),
    [
        (MLP, True),
        ([("Flatten", [], {}), *MLP, ARGMAX], True),
        ([*HIDDEN, ("Gemm", ["w2"], {}), ("Sigmoid", [], {})], True),
        ([*MLP, ("Softmax", [], {})], False),
        ([*MLP, ("Add", ["b2"], {})], False),
        ([*MLP, ("ArgMax", [], {"axis": 1, "keepdims": 0, "select_last_index": 1})], False),
        ([*HIDDEN, ("Gemm", ["w2", "b2"], {"alpha": 1.000001})], False),
        ([HIDDEN[0], ("LeakyRelu", [], {"alpha": 1e-9}), *MLP[2:]], False),
        ([*HIDDEN, ("Add", ["b1"], {}), *MLP[2:]], False),
    ],
)
@pytest.mark.parametrize("batch", ["n", 1])
def test_only_an_exact_perceptron_becomes_a_network(noise_env, act, tmp_path, steps, is_network, batch):
    outputs = write(tmp_path / "agent.onnx", steps, batch)(OBSERVATIONS)
    policy = make_agent(noise_env(FLAT, Discrete(2)), tmp_path / "agent.onnx")
    assert (policy.network is not None) == is_network
    actions = act(cloudpickle.loads(cloudpickle.dumps(policy)), OBSERVATIONS)
    np.testing.assert_array_equal(actions, outputs if outputs.ndim == 1 else outputs.argmax(axis=1))


@pytest.mark.parametrize("steps", [MLP, [*MLP, ("Neg", [], {})]])
def test_a_final_tanh_is_rescaled_only_when_the_user_says_so(noise_env, act, tmp_path, steps):
    env, path = noise_env(FLAT, TORQUE), tmp_path / "agent.onnx"
    outputs = write(path, [*steps, ("Tanh", [], {})], save_as_external_data=True, size_threshold=0)(OBSERVATIONS)
    with pytest.raises(SafeRLError, match=r"agent\.rescale=true"):
        make_agent(env, path)
    expected = {True: outputs * [2, 2.5] + [0, 2.5], False: np.clip(outputs, TORQUE.low, TORQUE.high)}
    for rescale, actions in expected.items():
        policy = make_agent(env, FileSettings(str(path), rescale=rescale))
        assert (policy.network is not None) == (steps is MLP)
        np.testing.assert_allclose(act(policy, OBSERVATIONS), actions, atol=1e-5)


def test_inputs_named_after_the_keys_of_a_dict(noise_env, act, tmp_path):
    evaluate = write(tmp_path / "agent.onnx", [("Sub", ["goal"], {}), *MLP], inputs=("x0", "goal"))
    space = Dict(goal=FLAT, x0=FLAT)
    seen = examples(space, 50)
    policy = make_agent(noise_env(space, Discrete(2)), tmp_path / "agent.onnx")
    np.testing.assert_array_equal(act(policy, seen), evaluate(seen["x0"], seen["goal"]).argmax(axis=1))


def test_graphs_that_do_not_fit(noise_env, tmp_path):
    path = tmp_path / "agent.onnx"
    for steps, seen, actions, message in [
        (MLP, Box(-3, 3, (4,)), Discrete(2), "does not run on the observations"),
        (MLP, FLAT, Discrete(3), "do not fit the actions"),
        ([*MLP, ARGMAX], FLAT, Discrete(3), "do not fit the actions"),
        ([*MLP, ("RandomNormalLike", [], {})], FLAT, TORQUE, "random numbers"),
    ]:
        write(path, steps)
        with pytest.raises(SafeRLError, match=message):
            make_agent(noise_env(seen, actions), path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(SafeRLError, match="truncated"):
        make_agent(noise_env(FLAT, TORQUE), path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("algorithm", "actions"), [("PPO", Discrete(3)), ("PPO", TORQUE), ("SAC", TORQUE)])
def test_torchs_export_of_stable_baselines3_becomes_a_network(noise_env, act, tmp_path, algorithm, actions):
    import stable_baselines3
    import torch

    env, path, squashed = noise_env(FLAT, actions), tmp_path / "agent.onnx", algorithm == "SAC"
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", env.make(), policy_kwargs={"net_arch": [8, 8]}, seed=0)

    class Deterministic(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.policy = model.policy.actor if squashed else model.policy

        def forward(self, observation):
            return self.policy(observation, deterministic=True)

    torch.onnx.export(Deterministic(), torch.zeros(1, 3), path, opset_version=17, dynamo=False)
    policy = make_agent(env, FileSettings(str(path), rescale=squashed))
    assert policy.network is not None
    np.testing.assert_allclose(act(policy, OBSERVATIONS), model.predict(OBSERVATIONS, deterministic=True)[0], atol=1e-5)
