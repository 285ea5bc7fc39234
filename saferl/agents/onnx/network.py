"""The layers of an ONNX graph, where its output is exactly that of a multilayer perceptron."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from saferl.core.arrays import Array
from saferl.core.network import Activation, Layer

_ACTIVATIONS = {"Relu": Activation.RELU, "Tanh": Activation.TANH, "Sigmoid": Activation.SIGMOID}
_STANDARD = ("", "ai.onnx")
#: What a perceptron's scores may be made with. An ArgMax may follow them.
OPERATORS = frozenset(
    {"Add", "Cast", "Constant", "Flatten", "Gemm", "Identity", "MatMul", "Reshape", "Sub", *_ACTIVATIONS}
)


@dataclass(frozen=True, eq=False)
class Perceptron:
    layers: tuple[Layer, ...]
    #: Whether the graph itself ends by taking the first highest output.
    argmax: bool


def extract_perceptron(graph: onnx.GraphProto, source: str, output: str, inputs: int) -> Perceptron | None:
    """None unless each node from `source` to `output` is understood. Other outputs, such as a value, do not matter."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and "value" in (attributes := _attributes(node)):
            constants[node.output[0]] = numpy_helper.to_array(attributes["value"])
        # Torch stores equal weights once, and copies them so.
        elif node.op_type == "Identity" and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
    chain = _chain(graph, source, output, constants)
    if chain is None:
        return None
    builder = _Builder(inputs)
    for node in chain:
        if not builder.add(node.op_type, _attributes(node), [constants.get(name) for name in node.input if name]):
            return None
    return Perceptron(tuple(builder.layers), builder.argmax) if builder.layers else None


def _chain(
    graph: onnx.GraphProto, source: str, output: str, constants: dict[str, Array]
) -> list[onnx.NodeProto] | None:
    """The nodes from `source` to `output`, if each is a standard one with one input that is not a constant."""
    chain: list[onnx.NodeProto] = []
    for node in reversed(graph.node):
        if output in node.output:
            # Expand only repeats values, so where the number of outputs fits it does nothing. Torch puts one after
            # the mean of a normal distribution.
            data = node.input[:1] if node.op_type == "Expand" else node.input
            varying = [name for name in data if name and name not in constants]
            if len(varying) != 1 or node.domain not in _STANDARD:
                return None
            chain += [] if node.op_type == "Expand" else [node]
            output = _logits(graph, varying[0], constants) if node.op_type == "ArgMax" else varying[0]
    return chain[::-1] if output == source else None


def _logits(graph: onnx.GraphProto, scores: str, constants: dict[str, Array]) -> str:
    """What `scores` is the softmax of, if anything, before torch's `x - logsumexp(x)`. Neither changes the order."""
    makers = {(node.output[0], node.op_type): node for node in graph.node if node.domain in _STANDARD}
    softmax = makers.get((scores, "Softmax"))
    if softmax is None or _attributes(softmax).get("axis", -1) != -1:
        return scores
    shift = makers.get((softmax.input[0], "Sub"))
    if shift is not None and (total := makers.get((shift.input[1], "ReduceLogSumExp"))) is not None:
        axes = _attributes(total).get("axes", constants.get(total.input[-1], ()))
        if list(axes) == [-1]:
            return str(shift.input[0])
    return str(softmax.input[0])


class _Builder:
    """Follows one observation through the nodes. Its values stay in one row of `width` numbers throughout."""

    def __init__(self, width: int) -> None:
        self.layers: list[Layer] = []
        self.argmax = False
        self._width = width
        self._lacks_bias = False

    def add(self, operator: str, attributes: dict[str, Any], operands: list[Array | None]) -> bool:
        """False if the node does not fit a perceptron. The operand that is None is the varying one."""
        match operator, operands:
            case "Identity", [None]:
                return True
            case "Cast", [None]:
                return bool(attributes["to"] == (onnx.TensorProto.INT64 if self.argmax else onnx.TensorProto.FLOAT))
            case "Flatten", [None]:
                return bool(attributes.get("axis", 1) == 1)
            case "Reshape", [None, np.ndarray() as shape]:
                return self.argmax or shape.tolist() in ([-1, self._width], [1, self._width], [0, -1], [1, -1])
            case _ if self.argmax:
                return False
            case "ArgMax", [None]:
                self.argmax = True
                return attributes.get("axis", 0) in (1, -1) and not attributes.get("select_last_index")
            case "MatMul", [None, np.ndarray() as weight]:
                return self._linear(weight.T)
            case "Gemm", [None, np.ndarray() as weight, *bias]:
                plain = attributes.get("alpha", 1) == attributes.get("beta", 1) == 1 and not attributes.get("transA")
                weight = weight if attributes.get("transB") else weight.T
                return plain and self._linear(weight) and all(self._bias(each) for each in bias)
            case "Add", [None, np.ndarray() as offset] | [np.ndarray() as offset, None]:
                return self._bias(offset)
            case "Sub", [None, np.ndarray() as offset] if offset.shape[-1:] == (offset.size,) == (self._width,):
                # Products with 0 and 1 are exact, so a layer of its own rounds just as the subtraction does.
                return not offset.any() or (
                    self._linear(np.eye(self._width, dtype=offset.dtype)) and self._bias(-offset.ravel())
                )
            case _, [None] if operator in _ACTIVATIONS:
                return self._activate(_ACTIVATIONS[operator])
        return False

    def _linear(self, weight: Array) -> bool:
        if weight.dtype != np.float32 or weight.shape[1:] != (self._width,):
            return False
        self._width, self._lacks_bias = len(weight), True
        self.layers.append(Layer(weight, np.zeros(len(weight), np.float32)))
        return True

    def _bias(self, bias: Array | None) -> bool:
        # A second bias would have to be added to the first, which rounds.
        if bias is None or not self._lacks_bias or bias.shape not in ((self._width,), (1, self._width)):
            return False
        self.layers[-1], self._lacks_bias = replace(self.layers[-1], bias=bias.ravel()), False
        return True

    def _activate(self, activation: Activation) -> bool:
        if not self.layers or self.layers[-1].activation is not Activation.IDENTITY:
            return False
        self.layers[-1], self._lacks_bias = replace(self.layers[-1], activation=activation), False
        return True


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
