"""An agent as a self-contained folder: a manifest, and copies of the files that it was loaded from."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

from saferl.agents import q_table
from saferl.agents.sb3.vec_normalize import NO_STATISTICS, find_statistics
from saferl.agents.settings import FileSettings, HeuristicSettings, PythonSettings, RandomSettings, UntrainedSettings
from saferl.agents.space_json import describe_space, restore_space
from saferl.agents.task import Spaces, Task
from saferl.core.errors import SafeRLError, did_you_mean, require
from saferl.core.stored import reading_json

FORMAT = 1
MANIFEST = "agent.json"
#: Where an MLflow model keeps the folder.
MODEL_DATA = Path("data", "agent")
_KINDS = {"heuristic": HeuristicSettings, "random": RandomSettings, "file": FileSettings, "python": PythonSettings}


def locate_file(text: str) -> Path:
    """The agent's file or, for a folder, its manifest."""
    require(
        not text.startswith("runs:"),
        f"Only the runner's agent.path reads {text}. Here, give the folder that mlflow.artifacts.download_artifacts "
        "returns for it.",
    )
    path = Path(text).expanduser()
    # Stable-Baselines3 lets users leave out the suffix, and the zoo has a folder of that very name.
    for candidate in (path, Path(f"{path}.zip"), path / MANIFEST, path / MODEL_DATA / MANIFEST):
        if candidate.is_file():
            return candidate
    folder = path if path.is_dir() else path.parent
    nearby = sorted(file.name for pattern in ("*.zip", "*.onnx") for file in folder.glob(pattern))
    raise SafeRLError(
        f"agent.path: {path.resolve()} is no zip, ONNX file or saved model. "
        + (did_you_mean(path.name, nearby) if nearby else "Check the path.")
    )


def resolve_file(settings: UntrainedSettings) -> UntrainedSettings:
    """With the exact paths of the agent and of its statistics. A folder gives way to the agent that it holds."""
    if not isinstance(settings, FileSettings):
        return settings
    path = locate_file(settings.path)
    if path.name == MANIFEST:
        return resolve_file(_saved_agent(path.parent, settings))
    statistics = find_statistics(path, settings.normalize_path)
    return replace(settings, path=str(path), normalize_path=str(statistics or NO_STATISTICS))


def write_folder(task: Task, settings: UntrainedSettings, folder: Path) -> None:
    folder.mkdir(parents=True)
    settings = resolve_file(settings)
    if isinstance(settings, FileSettings):
        settings = _copy_files(settings, folder)
    record = {
        "format": FORMAT,
        "kind": next(name for name, kind in _KINDS.items() if isinstance(settings, kind)),
        "settings": asdict(settings),
        "environment": task.name,
        "observation_space": describe_space(task.observation_space),
        "action_space": describe_space(task.action_space),
    }
    (folder / MANIFEST).write_text(json.dumps(record), encoding="utf-8")


def read_manifest(folder: Path) -> tuple[Spaces, UntrainedSettings]:
    """The spaces and settings that the folder was written with."""
    path = folder / MANIFEST
    with reading_json(path, "the manifest of an agent", FORMAT) as record:
        settings: UntrainedSettings = _KINDS[record["kind"]](**record["settings"])
        if isinstance(settings, FileSettings):
            # Only names count, so that a manifest cannot point outside its folder, or at itself.
            name, statistics = Path(settings.path), settings.normalize_path or NO_STATISTICS
            require(name.suffix in (".zip", ".onnx", q_table.SUFFIX), f"{path} names {name}, which is no agent's file.")
            settings = replace(
                settings,
                path=str(folder / name.name),
                normalize_path=statistics if statistics == NO_STATISTICS else str(folder / Path(statistics).name),
            )
        task = Spaces(
            record["environment"], restore_space(record["observation_space"]), restore_space(record["action_space"])
        )
    return task, settings


def _saved_agent(folder: Path, wanted: FileSettings) -> UntrainedSettings:
    """The saved agent as `agent=file` runs it: with the user's choices, and never as code."""
    _, settings = read_manifest(folder)
    if isinstance(settings, PythonSettings):
        raise SafeRLError(
            f"That model is the Python agent {settings.target!r}, and agent=file runs no code. "
            "If you trust it, use agent=python with that agent.target."
        )
    if not isinstance(settings, FileSettings):
        return settings
    return replace(
        settings,
        normalize_path=wanted.normalize_path or settings.normalize_path,
        deterministic=wanted.deterministic,
        check_bounds=wanted.check_bounds and settings.check_bounds,
        rescale=settings.rescale if wanted.rescale is None else wanted.rescale,
    )


def _copy_files(settings: FileSettings, folder: Path) -> FileSettings:
    source = Path(settings.path)
    if source.suffix.lower() == ".onnx":
        from saferl.agents.onnx.agent import read_graph

        # Weights that lie in files of their own are written into the copy.
        copy = folder / f"{source.stem}.onnx"
        copy.write_bytes(read_graph(source).SerializeToString())
    else:
        suffix = q_table.SUFFIX if source.suffix.lower() == q_table.SUFFIX else ".zip"
        copy = shutil.copyfile(source, folder / f"{source.stem}{suffix}")
    statistics = find_statistics(source, settings.normalize_path)
    name = shutil.copyfile(statistics, folder / "vecnormalize.pkl").name if statistics else NO_STATISTICS
    return replace(settings, path=copy.name, normalize_path=name)
