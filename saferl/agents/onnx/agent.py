"""From an ONNX file to a policy: a network where the graph is exactly one, else a black box in ONNX Runtime."""

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from gymnasium import spaces

from saferl.agents.network_policy import NetworkPolicy, softmax_sampler
from saferl.agents.onnx.network import extract_perceptron
from saferl.agents.sb3.vec_normalize import Statistics, normalize, read_statistics
from saferl.agents.settings import FileSettings
from saferl.agents.task import Space, Task, examples, first_action, flatten
from saferl.core.arrays import Array, Batch, take_rows
from saferl.core.errors import SafeRLError, explained, require
from saferl.core.network import Activation, BoxHead, Network, Normalization
from saferl.core.policy import Policy
from saferl.core.random import Draws
from saferl.envs.spaces import leaves

_PROBES = 32
_RANDOM_OPERATORS = ("Random", "Multinomial", "Bernoulli")
_RESHAPING_OPERATORS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast")


def read_graph(path: Path) -> onnx.ModelProto:
    advice = "Export it again, and keep any .data file beside it."
    with explained(f"{path} is truncated, damaged or no ONNX model", advice):
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(model)
    return model


def open_session(content: bytes) -> Any:
    """On one thread, and silent: a fault comes as an exception."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def load_onnx(task: Task, path: Path, statistics_path: Path | None, settings: FileSettings) -> Policy:
    model = read_graph(path)
    black_box = OnnxPolicy(path.name, model, task, read_statistics(statistics_path, task.observation_space), settings)
    probes = examples(task.observation_space, _PROBES)
    outputs = black_box.outputs(probes)
    black_box.actions(outputs)
    network = _network(model.graph, black_box, task, probes, outputs)
    require(
        settings.deterministic or (network is not None and network.head is None),
        f"agent.deterministic=false needs an ONNX perceptron whose outputs are logits, and {path.name} is not one.",
    )
    if network is None:
        return black_box
    sampler = None if settings.deterministic else softmax_sampler(network)
    encode = partial(flatten, task.observation_space)
    return NetworkPolicy(path.name, network, task, encode, offset=first_action(task.action_space), sampler=sampler)


class OnnxPolicy(Policy):
    """Runs one observation at a time: many exports fix the batch at 1, and rows then cannot affect each other."""

    def __init__(
        self, name: str, model: onnx.ModelProto, task: Task, statistics: Statistics, settings: FileSettings
    ) -> None:
        graph = model.graph
        self.name = name
        self.statistics = statistics
        self._content = model.SerializeToString()
        self._task_name, self._seen, self._space = task.name, task.observation_space, task.action_space
        weights = {tensor.name for tensor in graph.initializer}
        #: For each input, its type and its shape; a dimension that is not fixed is 0.
        self.inputs = {item.name: _signature(item) for item in graph.input if item.name not in weights}
        names = [item.name for item in graph.output]
        self.output = next((name for name in names if name.lower() in ("action", "actions")), names[0])
        self._by_key = isinstance(self._seen, spaces.Dict) and self.inputs.keys() == self._seen.keys()
        require(
            self._by_key or len(self.inputs) == 1,
            f"{name} has the inputs {', '.join(self.inputs)}. It needs one for the observation, or one for each key "
            "of a Dict observation. Run a recurrent graph in a policy class, with agent=python.",
        )
        self.rescale = _needs_rescaling(name, graph, self.output, self._space, settings.rescale)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key != "_session"}

    def act(self, observations: Batch, memory: "Batch | None", draws: Draws) -> "tuple[Array, None]":
        return self.actions(self.outputs(observations)), None

    def outputs(self, observations: Batch) -> Array:
        """The graph's output, as one flat row an observation."""
        observations = normalize(self.statistics, observations)
        rows = (take_rows(observations, np.array([row])) for row in range(len(next(leaves(observations)))))
        try:
            return np.array([self._session.run([self.output], self._feed(row))[0].ravel() for row in rows])
        except Exception as error:
            shapes = " and ".join(str([size or "any" for size in shape]) for _, shape in self.inputs.values())
            raise SafeRLError(
                f"{self.name}, whose input has the shape {shapes}, does not run on the observations of "
                f"{self._task_name}, {self._seen} ({' '.join(str(error).split())}). "
                "Choose the environment that it was trained on."
            ) from error

    def actions(self, outputs: Array) -> Array:
        space, shape, width = self._space, self._space.shape or (), outputs.shape[1]
        if isinstance(space, spaces.Discrete) and width == space.n:
            require(not np.isnan(outputs).any(), f"{self.name} gave NaN scores. Export it again.")
            return np.asarray(outputs.argmax(axis=1) + space.start)
        require(
            width == np.prod(shape) and (isinstance(space, spaces.Box) or outputs.dtype.kind in "biu" or bool(shape)),
            f"{self.name} gives {width} {outputs.dtype} outputs, which do not fit the actions of {self._task_name}, "
            f"{space}. It must give the action or, for Discrete actions, a score for each.",
        )
        actions = outputs.reshape(len(outputs), *shape)
        if not isinstance(space, spaces.Box):
            return np.asarray(actions + first_action(space))
        if self.rescale:
            actions = space.low + 0.5 * (actions + 1) * (space.high - space.low)
        return np.asarray(np.clip(actions, space.low, space.high))

    @cached_property
    def _session(self) -> Any:
        return open_session(self._content)

    def _feed(self, row: Any) -> dict[str, Array]:
        return {
            name: _fit(self._seen[name], row[name], *form) if self._by_key else _fit(self._seen, row, *form)  # type: ignore[index]
            for name, form in self.inputs.items()
        }


def _signature(item: onnx.ValueInfoProto) -> tuple[np.dtype[Any], tuple[int, ...]]:
    tensor = item.type.tensor_type
    return onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), tuple(each.dim_value for each in tensor.shape.dim)


def _fit(space: Space, row: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """One observation in the form of an input: as it is, without the batch axis, channels first, or flattened."""
    if isinstance(row, np.ndarray):
        for form in (row, row[0], *([row.transpose(0, 3, 1, 2)] if row.ndim == 4 else [])):
            if form.ndim == len(shape) and all(want in (0, size) for want, size in zip(shape, form.shape, strict=True)):
                return np.asarray(form, dtype)
    raw = isinstance(row, np.ndarray) and row.size == np.prod([size or 1 for size in shape])
    return np.asarray(row if raw else flatten(space, row), dtype).reshape((*(1,) * (len(shape) - 1), -1))


def _needs_rescaling(name: str, graph: onnx.GraphProto, output: str, space: Space, rescale: bool | None) -> bool:
    operators = []
    wanted = {output}
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            operators.append(node.op_type)
            wanted.update(node.input)
    require(
        not any(operator.startswith(_RANDOM_OPERATORS) for operator in operators),
        f"{name} draws random numbers of its own, so no episode could be repeated. Export the deterministic policy.",
    )
    if not isinstance(space, spaces.Box):
        require(not rescale, "agent.rescale=true needs continuous actions.")
        return False
    require(not rescale or space.is_bounded(), "agent.rescale=true needs bounded actions.")
    squashed = next((each for each in operators if each not in _RESHAPING_OPERATORS), None) == "Tanh"
    require(
        rescale is not None or not squashed or bool(np.all(space.low == -1) and np.all(space.high == 1)),
        f"{name} ends in tanh, but the actions are {space}. Set agent.rescale=true to scale its output to these "
        "bounds, as SAC, TD3 and DDPG do, or agent.rescale=false to use it as it is.",
    )
    return bool(rescale)


def _network(graph: onnx.GraphProto, policy: OnnxPolicy, task: Task, probes: Batch, outputs: Array) -> Network | None:
    """The graph's perceptron, if it has one and ONNX Runtime confirms it."""
    (source, (dtype, shape)), *others = policy.inputs.items()
    seen, space = task.observation_space, task.action_space
    if others or dtype != np.float32 or isinstance(policy.statistics, dict) or len(shape) > 3:
        return None
    found = extract_perceptron(graph, source, policy.output, spaces.flatdim(seen))
    if found is None or not isinstance(space, spaces.Box | spaces.Discrete):
        return None
    scores = len(found.layers[-1].bias)
    require(
        not found.argmax or scores == spaces.flatdim(space),
        f"{policy.name} chooses by {scores} scores, which do not fit the actions of {task.name}, {space}.",
    )
    if outputs.shape[1] != (1 if found.argmax else scores):
        return None
    network = Network(found.layers, policy.statistics if isinstance(policy.statistics, Normalization) else None)
    ours = network.outputs(flatten(seen, probes))
    tolerance = 1e-4 * (1 + np.abs(ours).max(axis=1, keepdims=True))
    if found.argmax:
        agrees = np.take_along_axis(ours, outputs, axis=1) >= ours.max(axis=1, keepdims=True) - tolerance
    else:
        agrees = np.abs(ours - outputs) <= tolerance
    if not agrees.all() or scores != spaces.flatdim(space):
        return None
    if not isinstance(space, spaces.Box):
        return network
    *hidden, last = network.layers
    if found.argmax or (policy.rescale and last.activation is not Activation.TANH):
        return None
    last = replace(last, activation=Activation.IDENTITY) if policy.rescale else last
    head = BoxHead(space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64), policy.rescale)
    return replace(network, layers=(*hidden, last), head=head)
