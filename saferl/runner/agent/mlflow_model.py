"""An agent as an MLflow model. It holds data files only; this module is the code that `mlflow.pyfunc` loads it with."""

import os
import re
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from saferl.agents.factory import make_agent
from saferl.agents.folder import MANIFEST, MODEL_DATA, read_manifest, write_folder
from saferl.agents.task import Space, Task, examples
from saferl.core.arrays import Array
from saferl.core.errors import SafeRLError, require
from saferl.core.policy import Policy
from saferl.core.random import Draws, episode_keys
from saferl.envs.spaces import leaves
from saferl.runner.cache import cached_folder

if TYPE_CHECKING:
    from saferl.runner.agent.obtain import ObtainedAgent

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

RUNS_SCHEME = "runs:"


def write_mlflow_model(agent: "ObtainedAgent", env: Task, path: Path) -> None:
    """`path` must be absent or empty."""
    from mlflow import pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import Schema, TensorSpec

    def schema(named: dict[str | None, Space]) -> Schema:
        return Schema([TensorSpec(np.dtype(s.dtype), (-1, *(s.shape or ())), name) for name, s in named.items()])

    inputs, outputs = _tensors(env.observation_space), _tensors(env.action_space)
    example = dict(zip(inputs, leaves(examples(env.observation_space, 1)), strict=True))
    with TemporaryDirectory() as scratch:
        data = Path(scratch, MODEL_DATA.name)
        write_folder(env, agent.source, data)
        pyfunc.save_model(
            str(path),
            loader_module=__name__,
            data_path=str(data),
            signature=ModelSignature(schema(inputs), schema(outputs)),
            input_example=example.get(None, example),
            pip_requirements=[f"{name}=={version(name)}" for name in ("saferl", "mlflow")],
        )


def model_uri(text: str) -> str:
    found = re.fullmatch(r"runs:/+([^/\s]+)/*(.*?)/*", text.strip())
    if found is None:
        raise SafeRLError(f"agent.path: '{text}' names no run. Write it as runs:/<run id>/model.")
    return f"runs:/{found[1]}/{found[2] or 'model'}"


def download_model(text: str, cache: Path) -> Path:
    """The folder, or the agent's file, that a run holds as an artifact."""
    import mlflow

    uri, store = model_uri(text), mlflow.get_tracking_uri()

    def download(folder: Path) -> None:
        _, run_id, artifact = uri.split("/", 2)
        try:
            found = Path(mlflow.MlflowClient().download_artifacts(run_id, artifact, str(folder)))
        except (mlflow.MlflowException, OSError) as error:
            raise SafeRLError(
                f"Cannot fetch {uri}: {error} Check the run's id, and run in the folder of its mlflow.db or set "
                "MLFLOW_TRACKING_URI."
            ) from error
        require(
            found.is_file() or (found / MODEL_DATA / MANIFEST).is_file(),
            f"{uri} is no model written by saferl. Name a zip or ONNX file among the run's artifacts instead.",
        )

    folder, _ = cached_folder(cache, "download", (store, uri), download)
    return folder / uri.split("/", 2)[2]


class AgentModel:
    """Each row is the first step of an episode: no memory passes between rows or calls."""

    def __init__(self, task: Task, policy: Policy) -> None:
        self._task = task
        self._policy = policy
        self._calls = 0

    def predict(self, model_input: Any, params: Any = None) -> Array:
        observations = _assemble(self._task.observation_space, model_input)
        rows = len(next(leaves(observations)))
        self._calls += 1
        draws = Draws(episode_keys(0, "predict", np.arange(rows)), self._calls)
        actions, _ = self._policy.act(observations, self._policy.initial_memory(rows), draws)
        return np.asarray(actions, self._task.action_space.dtype)


def _load_pyfunc(data_path: str) -> AgentModel:
    """MLflow's entry point."""
    task, settings = read_manifest(Path(data_path))
    return AgentModel(task, make_agent(task, settings))


def _tensors(space: Space, name: str | None = None) -> dict[str | None, Space]:
    """One tensor without a name or, for a nested space, one for each leaf, named `key`, `0` or `key.inner`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {name: space}
    pairs = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return {leaf: each for key, part in pairs for leaf, each in _tensors(part, _join(name, key)).items()}


def _assemble(space: Space, given: Any, name: str | None = None) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _assemble(part, given, _join(name, key)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(part, given, _join(name, index)) for index, part in enumerate(space))
    return np.asarray(given if name is None else given[name], space.dtype).reshape(-1, *(space.shape or ()))


def _join(name: str | None, key: object) -> str:
    return f"{key}" if name is None else f"{name}.{key}"
