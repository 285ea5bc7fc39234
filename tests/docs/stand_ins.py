"""Files that the docs take a user to have. Each is made before the first example that names it."""

from pathlib import Path

import numpy as np


def sb3_agent(environment):
    def make(path):
        from stable_baselines3 import PPO

        PPO("MlpPolicy", environment, seed=0, device="cpu").save(path)

    return make


def recording(path):
    distances = np.random.default_rng(0).uniform(0, 3, (8, 40))
    rows = [f"{episode},{step},{value},{int(value < 0.2)}" for (episode, step), value in np.ndenumerate(distances)]
    path.write_text("\n".join(["episode,step,distance,cost", *rows]))


def benchmark(path):
    """One query: can the identity map [0, 1] above 2?"""
    from onnx import TensorProto, helper, numpy_helper, save

    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1])] for name in "xy"]
    weight = numpy_helper.from_array(np.ones((1, 1), np.float32), "w")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "identity", *ends, [weight])
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), path.with_name("a.onnx"))
    path.with_name("a.vnnlib").write_text(
        "(declare-const X_0 Real) (declare-const Y_0 Real) (assert (<= 0 X_0 1)) (assert (>= Y_0 2))"
    )
    path.write_text("a.onnx,a.vnnlib,10\n")


STAND_INS = {
    "agent.path=ppo.zip": sb3_agent("Acrobot-v1"),
    "agent.path=zoo/ppo/MountainCar-v0.zip": sb3_agent("MountainCar-v0"),
    "env.path=runs.csv": recording,
    "verifier.instances=path/to/instances.csv": benchmark,
}


def make_stand_ins(arguments):
    for argument in STAND_INS.keys() & set(arguments):
        if not (path := Path(argument.partition("=")[2])).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            STAND_INS[argument](path)
