"""Reads a Stable-Baselines3 zip as data. Its own `load` would unpickle, and so run whatever the file says."""

import base64
import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from gymnasium import spaces

from saferl.agents.sb3.inert import as_array, read_pickle, reference
from saferl.agents.task import Space
from saferl.core.arrays import Array
from saferl.core.errors import SafeRLError, explained, require

MAX_UNPACKED_BYTES = 1 << 30
#: How to run an agent that needs code of its own.
USE_PYTHON = "saferl runs no code from a file: if you trust it, load it in your own function and use agent=python."
_COPY_AGAIN = "Copy it again, or write it with model.save."
# Old versions saved these among the policy's arguments. They do not affect it.
_OBSOLETE_ARGUMENTS = ("device",)


@dataclass(frozen=True, eq=False)
class SavedAgent:
    name: str
    #: The dotted name of the policy's class.
    policy_class: str
    #: Its constructor's arguments. Classes among them are inert stand-ins.
    arguments: Mapping[str, Any]
    observation_space: Space
    action_space: Space
    weights: Mapping[str, Array]
    use_sde: bool
    #: The chance of a random action when training ended. None unless the agent is greedy on action values.
    exploration_rate: float | None


def read_zip(path: Path) -> SavedAgent:
    with explained(f"{path} is truncated, damaged or no Stable-Baselines3 zip", _COPY_AGAIN):
        with zipfile.ZipFile(path) as archive:
            data, weights = (_member(archive, name, path) for name in ("data", "policy.pth"))
        return _parse(path, json.loads(data), weights)


def _member(archive: zipfile.ZipFile, name: str, path: Path) -> bytes:
    # An agent that was unpacked and zipped again has its files in a folder.
    found = [entry for entry in archive.infolist() if entry.filename.rpartition("/")[2] == name]
    require(
        len(found) == 1,
        f"{path} is truncated, or not one Stable-Baselines3 agent: it has {len(found)} files named '{name}'. "
        f"{_COPY_AGAIN}",
    )
    require(
        found[0].file_size <= MAX_UNPACKED_BYTES,
        f"{path}: '{name}' unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB, which is more than saferl reads.",
    )
    return archive.read(found[0])


def _parse(path: Path, data: Mapping[str, Any], weights: bytes) -> SavedAgent:
    policy_class = reference(_value(data["policy_class"]))
    if policy_class is None:
        raise SafeRLError(f"{path} has a policy class of its own. {USE_PYTHON}")
    arguments = {key: value for key, value in _value(data["policy_kwargs"]).items() if key not in _OBSOLETE_ARGUMENTS}
    if arguments.get("sde_net_arch") is None:
        arguments.pop("sde_net_arch", None)
    rate = data.get("exploration_rate")
    return SavedAgent(
        path.name,
        policy_class,
        arguments,
        _space(_value(data["observation_space"])),
        _space(_value(data["action_space"])),
        _weights(weights, path),
        bool(data.get("use_sde")),
        None if rate is None else float(as_array(_value(rate))),
    )


def _value(entry: Any) -> Any:
    """What JSON cannot hold is a pickle. The text beside it is rounded and abridged, so it is not used."""
    if isinstance(entry, dict) and ":serialized:" in entry:
        return read_pickle(base64.b64decode(entry[":serialized:"]))
    return entry


def _space(saved: Any) -> Space:
    """From a space of Gymnasium or of Gym."""
    state = saved.state
    match saved.origin.rpartition(".")[2]:
        case "Box":
            low, high = as_array(state["low"]), as_array(state["high"])
            return spaces.Box(low, high, low.shape, low.dtype.type)
        case "Discrete":
            return spaces.Discrete(int(as_array(state["n"])), start=int(as_array(state.get("start", 0))))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(
                as_array(state["nvec"]), start=as_array(state["start"]) if "start" in state else None
            )
        case "MultiBinary":
            return spaces.MultiBinary(as_array(state["n"]).tolist())
        case "Dict":
            # Pairs keep the saved order, which is that of the network's inputs.
            return spaces.Dict([(key, _space(part)) for key, part in state["spaces"].items()])
    raise SafeRLError(f"The agent was trained on a space of the class {saved.origin}. {USE_PYTHON}")


def _weights(content: bytes, path: Path) -> dict[str, Array]:
    import torch

    try:
        tensors = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except UnpicklingError as error:
        raise SafeRLError(f"{path}: policy.pth holds something other than tensors. {USE_PYTHON}") from error
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}
