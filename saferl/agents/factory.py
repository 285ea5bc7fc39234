"""From settings to a `Policy`, for the agents that need no training."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from saferl.agents import q_table
from saferl.agents.folder import resolve_file
from saferl.agents.heuristics import RandomPolicy, make_heuristic
from saferl.agents.python_agent import python_policy
from saferl.agents.sb3.agent import load_sb3
from saferl.agents.sb3.vec_normalize import find_statistics
from saferl.agents.settings import FileSettings, HeuristicSettings, PythonSettings, RandomSettings, UntrainedSettings
from saferl.agents.task import Task
from saferl.core.importing import resolve
from saferl.core.policy import Policy


def make_agent(env: Task, settings: UntrainedSettings | str | Path | Callable[..., Any] | Policy) -> Policy:
    """A string or a path names a file. A function, class or object is taken as `agent=python` takes its target."""
    if isinstance(settings, str | Path):
        settings = FileSettings(str(settings))
    match resolve_file(settings) if isinstance(settings, FileSettings) else settings:
        case HeuristicSettings():
            return make_heuristic(env)
        case RandomSettings():
            return RandomPolicy(env)
        case PythonSettings(target, deterministic):
            return python_policy(env, resolve(target, "agent.target"), target, deterministic)
        case FileSettings() as file:
            return _load(env, file)
    return python_policy(env, settings, getattr(settings, "__name__", type(settings).__name__))


def _load(env: Task, settings: FileSettings) -> Policy:
    path = Path(settings.path)
    if path.suffix.lower() == q_table.SUFFIX:
        return q_table.load_q_table(env, path, settings.deterministic)
    statistics = find_statistics(path, settings.normalize_path)
    if path.suffix.lower() == ".onnx":
        from saferl.agents.onnx.agent import load_onnx

        return load_onnx(env, path, statistics, settings)
    return load_sb3(env, path, statistics, settings)
