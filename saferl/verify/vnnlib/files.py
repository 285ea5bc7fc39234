"""Reads the files of a VNN-COMP benchmark: instances.csv, and the networks and properties that it lists."""

import csv
import gzip
import io
import math
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from saferl.agents.onnx.agent import open_session
from saferl.agents.onnx.network import OPERATORS, extract_perceptron
from saferl.core.arrays import Array
from saferl.core.errors import SafeRLError, require
from saferl.verify.vnnlib.cases import Query, make_query
from saferl.verify.vnnlib.property import parse_property

MAX_BYTES = 1 << 28
_FORM = "Each line is NETWORK.onnx,PROPERTY.vnnlib,SECONDS."


class OnnxNetwork:
    """A perceptron's layers, for bounds, and the file itself in ONNX Runtime, for counterexamples."""

    def __init__(self, content: bytes) -> None:
        try:
            graph = onnx.load_model_from_string(content).graph
            unsupported = sorted({node.op_type for node in graph.node} - OPERATORS)
            require(
                not unsupported,
                f"it uses {', '.join(unsupported)}, which saferl cannot bound. "
                f"It supports {', '.join(sorted(OPERATORS))}.",
            )
            self._session = open_session(content)
        except SafeRLError:
            raise
        except Exception as error:
            raise SafeRLError(f"it is truncated, damaged or no ONNX model ({' '.join(str(error).split())}).") from error
        sources, results = self._session.get_inputs(), self._session.get_outputs()
        require(
            len(sources) == len(results) == 1 and sources[0].type == "tensor(float)",
            "it must have one float32 input and one output.",
        )
        self._source = sources[0].name
        self._shape = [size if isinstance(size, int) else 1 for size in sources[0].shape]
        self.inputs = math.prod(self._shape)
        found = extract_perceptron(graph, self._source, results[0].name, self.inputs)
        if found is None:
            raise SafeRLError("its nodes do not form one chain of float32 linear layers and activations.")
        self.layers = found.layers
        self.outputs = len(self.layers[-1].bias)
        # Broadcasting can turn a column of inputs into several rows, which the layers know nothing of.
        returned = len(self.evaluate(np.zeros(self.inputs)))
        require(
            returned == self.outputs,
            f"it returns {returned} numbers, but its last layer has {self.outputs}. Make its input one row.",
        )

    def evaluate(self, point: Array) -> Array:
        try:
            (outputs,) = self._session.run(None, {self._source: point.astype(np.float32).reshape(self._shape)})
        except Exception as error:
            raise SafeRLError(f"it cannot be run on one input ({' '.join(str(error).split())}).") from error
        return np.ravel(outputs)


@dataclass(frozen=True, eq=False)
class Instance:
    #: As the list spells them.
    onnx: str
    vnnlib: str
    timeout: float
    network: OnnxNetwork
    query: Query


def read_instances(path: Path) -> list[Instance]:
    """Reads every file that the list names, so that any fault shows before the first search."""
    path = path / "instances.csv" if path.is_dir() else path
    try:
        rows = _rows(_text(path))
    except SafeRLError as error:
        raise SafeRLError(f"verifier.instances: {path}: {error}") from error
    network_at = cache(lambda file: OnnxNetwork(_read(file)))
    instances = []
    for line, onnx_name, vnnlib_name, timeout in rows:
        name = onnx_name
        try:
            network = network_at(_locate(path.parent, name))
            name = vnnlib_name
            found = parse_property(_text(_locate(path.parent, name)))
            require(
                (found.inputs, found.outputs) == (network.inputs, network.outputs),
                f"it declares {found.inputs} inputs and {found.outputs} outputs, but {onnx_name} has "
                f"{network.inputs} and {network.outputs}.",
            )
            instances.append(Instance(onnx_name, vnnlib_name, timeout, network, make_query(found)))
        except SafeRLError as error:
            raise SafeRLError(f"{path}, line {line}: {name}: {error}") from error
    return instances


def _rows(text: str) -> list[tuple[int, str, str, float]]:
    """Lines that name no file are passed over only before the first that does: a title, or a header."""
    listing = next((line for line in text.splitlines() if _names_a_file(line) and line.strip()[0] != "#"), "")
    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t|", key=listing.count), skipinitialspace=True)
    rows: list[tuple[int, str, str, float]] = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row if cell.strip()]
            if cells and not cells[0].startswith("#") and (rows or any(map(_names_a_file, cells))):
                require(len(cells) in (2, 3), f"line {reader.line_num} has {len(cells)} fields. {_FORM}")
                rows.append((reader.line_num, cells[0], cells[1], _seconds(cells[2:], reader.line_num)))
    except csv.Error as error:
        raise SafeRLError(f"line {reader.line_num}: {error}. {_FORM}") from error
    require(bool(rows), f"it lists no instance. {_FORM}")
    return rows


def _names_a_file(text: str) -> bool:
    return ".onnx" in text.lower() or ".vnnlib" in text.lower()


def _seconds(cells: list[str], line: int) -> float:
    try:
        seconds = float(cells[0]) if cells else math.inf
    except ValueError:
        seconds = math.nan
    require(seconds > 0, f"line {line}: the time-out {''.join(cells)!r} is not a positive number, such as 30 or 2.5.")
    return seconds


def _locate(folder: Path, name: str) -> Path:
    """Benchmarks list `a.onnx` and ship `a.onnx.gz`, and users unpack what is listed as packed."""
    name = name.replace("\\", "/")
    candidates = (folder / each for each in (name, f"{name}.gz", name.removesuffix(".gz")))
    return next((each for each in candidates if each.is_file()), folder / name)


def _read(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError as error:
        raise SafeRLError(f"there is no file {path.absolute()}.") from error
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise SafeRLError(f"it cannot be read ({error}).") from error
    require(len(content) <= MAX_BYTES, f"it is larger than {MAX_BYTES >> 20} MiB.")
    return content


def _text(path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(_read(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise SafeRLError("it is not UTF-8 text. Save it as UTF-8.") from error
